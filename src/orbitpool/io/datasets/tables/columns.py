"""A table's header, and its columns of files and labels."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from orbitpool.errors import InputError
from orbitpool.io.datasets.divisions import part_mentioned
from orbitpool.io.datasets.labels import tidy
from orbitpool.io.datasets.starts import METADATA
from orbitpool.io.datasets.tables.sheets import WORKBOOKS, Row, text_readings, workbook_sheets
from orbitpool.io.result_tables import from_text

# Recognised column names. If a table has several of them, the earliest in the list is used.
FILE_NAMES = ["file", "filename", "filepath", "path", "imagepath", "image", "imagename", "imageid"]
FILE_NAMES += ["imagefile", "imagefilename", "imgpath", "img", "fname", "filenames", "name", "id"]
LABEL_NAMES = ["label", "class", "classname", "category", "target", "labels", "classlabel", "labelname"]
HEADER_WITHIN = 200  # The header must be within this many rows. A title and notes may come before it.


def plain(name: str) -> str:
    """A column's name without case, spaces and punctuation. Delimiters are kept, so `file;name` isn't `filename`."""
    return re.sub(r"[^\w,;\t|]|_", "", tidy(name, spaces=False).strip().casefold())


def is_turned_off(column: str | None) -> bool:
    return column is not None and column.lower() == "none"


@dataclass
class Table:
    """A table's header and the rows below it, as text."""

    path: Path
    header: list[str]
    rows: list[Row]

    def column(self, index: int) -> list[str]:
        return [from_text(row.cells[index].strip()) if index < len(row.cells) else "" for row in self.rows]

    def where(self, row: int) -> str:
        """The file and line of a row, for a message."""
        return self.rows[row].where(self.path)

    def matching(self, names: Iterable[str]) -> list[int]:
        """The columns with these plain names, in the order of the names."""
        own = list(map(plain, self.header))
        return [index for name in names for index, other in enumerate(own) if other == name]

    def named(self, name: str, option: str) -> int:
        """The column that the user named."""
        found = [index for index, cell in enumerate(self.header) if cell == name] or self.matching([plain(name)])
        if not found:
            raise InputError(f"{self.path} has no column {name!r} for {option}. It has {_listed(self.header)}.")
        if any(self.column(index) != self.column(found[0]) for index in found[1:]):
            raise InputError(f"{self.path} has {len(found)} columns called {name!r}. Rename all but one.")
        return found[0]

    def undecided(self, columns: Iterable[int], role: str, option: str) -> InputError:
        """The error to raise when several columns could have one role."""
        names = " or ".join(repr(self.header[index]) for index in columns)
        return InputError(f"In {self.path}, the {role} could be the column {names}. Choose with {option}.")


def _listed(header: Sequence[str]) -> str:
    names = [repr(name[:40]) for name in header if name]
    return ", ".join(names if len(names) <= 20 else [*names[:20], "..."])


def _below(path: Path, header: Row, rows: Iterable[Row]) -> Table:
    """The table of `rows` under `header`, without blank rows or the repeated headers of joined tables."""
    names = [from_text(cell.strip()) for cell in header.cells]
    return Table(path, names, [row for row in rows if "".join(row.cells).strip() and row.cells != header.cells])


def _first_rows(rows: Iterator[Row]) -> list[Row]:
    """The first rows, up to any error. Under the wrong delimiter even valid quoting can look broken."""
    found: list[Row] = []
    try:
        for row in islice(rows, HEADER_WITHIN):
            found.append(row)
    except InputError:
        pass
    return found


def _join_sheets(path: Path, tables: dict[str, Table]) -> Table:
    """Join sheets called `train` and `test` into one table. Any other sheets that differ are ambiguous."""
    first, *others = tables.values()
    if all([row.cells for row in other.rows] == [row.cells for row in first.rows] for other in others):
        return first
    parts = {part_mentioned(name) for name in tables}
    if None in parts or len(parts) < len(tables) or any(other.header != first.header for other in others):
        raise InputError(
            f"{path} has tables of files on several sheets ({_listed(list(tables))}). "
            "Put the rows to use on one sheet and hide the others, or save that sheet as CSV."
        )
    rows = [row._replace(cells=[*row.cells, name]) for name, table in tables.items() for row in table.rows]
    return Table(path, [*first.header, "sheet" if first.matching(["split"]) else "split"], rows)


def open_table(path: Path, file_column: str | None, label_column: str | None, *, labelled: bool) -> Table:
    """The rows under the header, which is the first row that names the columns of files and of labels."""
    files = set(FILE_NAMES if file_column is None else [plain(file_column)])
    labels = set(LABEL_NAMES if label_column is None else [plain(label_column)])
    workbook = path.suffix.lower() in WORKBOOKS
    readings: dict[str, Callable[[], Iterator[Row]]]
    readings = (
        {name: rows.__iter__ for name, rows in workbook_sheets(path).items()} if workbook else text_readings(path)
    )
    tops = {name: _first_rows(reading()) for name, reading in readings.items()}
    for needed in [[files, labels]] if labelled else [[files, labels], [files]]:
        tables = {}
        for name, top in tops.items():
            heads = (at for at, row in enumerate(top) if all(names & set(map(plain, row.cells)) for names in needed))
            if (at := next(heads, None)) is not None:
                tables[name] = _below(path, top[at], islice(readings[name](), at + 1, None))
                if not workbook:
                    break
        if filled := {name: table for name, table in tables.items() if table.rows}:
            return _join_sheets(path, filled)
        if tables:
            raise InputError(f"{path} has a header but no rows.")
    widest = max(
        (row.cells for top in tops.values() for row in top), key=lambda cells: sum(map(bool, cells)), default=[]
    )
    wanted = f"the column {file_column or 'file'!r}"
    options = "--file-column"
    if labelled:
        wanted, options = f"{wanted} and the column {label_column or 'label'!r}", f"{options} and --label-column"
    found = f"it has {_listed(widest)}" if any(widest) else "it is empty"
    otherwise = " If it has no labels, move it away." if labelled and path.name == METADATA else ""
    raise InputError(f"{path} needs a header with {wanted}, but {found}. Name its columns with {options}.{otherwise}")


def file_column_of(table: Table, name: str | None) -> int:
    return table.named(name or table.header[table.matching(FILE_NAMES)[0]], "--file-column")


def label_column_of(table: Table, name: str | None) -> int:
    """The index of the label column: `label` if there is one.

    Otherwise all candidates must match one to one, as a class's name and its number do.
    """
    if name is None:
        first, *others = table.matching(LABEL_NAMES)
        name, labels = table.header[first], table.column(first)
        for other in others if plain(name) != "label" else []:
            values = table.column(other)
            if any(values) and not len(set(zip(labels, values, strict=True))) == len(set(labels)) == len(set(values)):
                raise table.undecided([first, other], "labels", "--label-column")
    return table.named(name, "--label-column")
