"""Rows whose cells an unquoted comma has moved to the right."""

from orbitpool.errors import InputError
from orbitpool.io.datasets.tables.columns import Table


def refuse_shifted_rows(table: Table, label: int | None, last_used: int) -> None:
    """Refuse a row with more cells than the header, unless the columns up to `last_used` can't have moved.

    A comma in a last column of notes is harmless. That case is recognised by the row having a label that regular rows
    have too.
    """
    width, named = len(table.header), max(index for index, name in enumerate(table.header) if name) + 1
    irregular = {at for at, row in enumerate(table.rows) if len(row.cells) > width or any(row.cells[named:])}
    if not irregular or table.rows[0].sheet is not None:
        return
    labels = [""] * len(table.rows) if label is None else table.column(label)
    known = {value for at, value in enumerate(labels) if value and at not in irregular}
    ends_in_notes = last_used < width - 1
    for at in sorted(irregular):
        cells = [cell.strip() for cell in table.rows[at].cells]
        if len(cells) <= width:  # A remark in a column with no name, or a shifted row that Excel has saved again.
            shifted = labels[at] not in known and not known.isdisjoint(cells[named:])
        elif any(cells[width:]):
            shifted = not (ends_in_notes and labels[at] in known)
        else:  # Only delimiters at the end of the line, unless an empty note was pushed there.
            shifted = ends_in_notes and bool(known) and labels[at] not in known and bool(cells[width - 1])
        if shifted:
            raise InputError(
                f"{table.where(at)} has {len(cells)} cells, but the header names {named}. "
                "Put quotation marks round any text that holds a comma or other delimiter."
            )
