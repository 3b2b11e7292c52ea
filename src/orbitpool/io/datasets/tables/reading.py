"""Data sets that a table describes, with a row for each image."""

import os
import re
from collections import Counter
from pathlib import Path

from orbitpool.errors import InputError
from orbitpool.io.datasets.divisions import wanted_part
from orbitpool.io.datasets.labels import Labelled, one_spelling, refuse_measurements, tidy, warn_of_missing_labels
from orbitpool.io.datasets.tables.columns import Table, file_column_of, is_turned_off, label_column_of, open_table
from orbitpool.io.datasets.tables.files import FileFinder
from orbitpool.io.datasets.tables.groups import group_column_of, groups_in_column
from orbitpool.io.datasets.tables.shifted_rows import refuse_shifted_rows
from orbitpool.io.datasets.tables.splits import parts_by_folder, parts_in_column, rows_of_part, split_column_of

_SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|SPILL!)")


def _first_of_each_file(table: Table, cells: list[str], files: list[str], columns: list[list[str]]) -> set[int]:
    """The rows to keep. A row that is repeated counts once; rows that disagree about a file are refused."""
    first: dict[str, int] = {}
    for row, file in enumerate(map(os.path.abspath, files)):
        if (earlier := first.setdefault(file, row)) != row:
            for values in columns:
                if values[earlier] != values[row]:
                    raise InputError(
                        f"{table.where(row)}: {cells[row]} is both {values[earlier]!r} and {values[row]!r}. Keep one."
                    )
    return set(first.values())


def _check_labels(table: Table, labels: list[str], rows: list[int]) -> Counter[str]:
    counts = Counter(labels[row] for row in rows)
    if bad := {label for label in counts if not label or _SPREADSHEET_ERROR.fullmatch(label)}:
        row = next(row for row in rows if labels[row] in bad)
        problem = f"the spreadsheet error {labels[row]}" if labels[row] else "empty"
        raise InputError(f"{table.where(row)}: the label is {problem}. Fill it in or delete the row.")
    return counts


def read_label_table(
    path: Path,
    split: str,
    *,
    file_column: str | None,
    label_column: str | None,
    group_column: str | None,
    split_column: str | None,
    categorical: bool,
) -> tuple[Labelled, list[str]]:
    """One part of the table, and the files of all its rows. Labels stay text."""
    table = open_table(path, file_column, label_column, labelled=True)
    file_at, label_at = file_column_of(table, file_column), label_column_of(table, label_column)
    undivided = is_turned_off(split_column)
    refuse_shifted_rows(table, label_at, max(file_at, label_at))
    split_at = None if undivided else split_column_of(table, split_column, {file_at, label_at})

    finder, cells = FileFinder(table), table.column(file_at)
    files = [finder.find(row, cell, must_exist=True) for row, cell in enumerate(cells)]
    labels = list(map(tidy, table.column(label_at)))
    labels = one_spelling(labels, path) if categorical else labels
    group_at = group_column_of(table, group_column, {file_at, label_at, split_at}, labels)
    groups = None if group_at is None else groups_in_column(table, group_at)
    # The first check ran before any cell was used. Repeat it now that the split and group columns are known.
    refuse_shifted_rows(table, label_at, max(file_at, label_at, split_at or 0, group_at or 0))
    if split_at is not None:
        parts: list[str] | None = parts_in_column(table, split_at)
    else:
        parts = None if undivided else parts_by_folder(table, files, labels, split)

    kept = _first_of_each_file(table, cells, files, [values for values in (labels, groups, parts) if values])
    rows = [row for row in (rows_of_part(table, parts, split) if parts else range(len(files))) if row in kept]
    counts = _check_labels(table, labels, rows) if categorical else Counter[str]()
    if split == "train" and categorical:
        title = table.header[label_at]
        option = f"--label-column {title!r}" if label_column is None else None
        refuse_measurements(counts, f"The column {title!r} of {path}", overruled_by=option)
    warn_of_missing_labels(counts, path)

    shared: set[str] = set()
    if groups and parts:
        sides, test = set(zip(groups, parts, strict=True)), wanted_part("test", set(parts))
        shared = {group for group, part in sides if part == "train" and (group, test) in sides}
    chosen_groups = [groups[row] for row in rows] if groups else None
    return Labelled([files[row] for row in rows], [labels[row] for row in rows], chosen_groups, shared), files


def _files_of(table: Table, file_column: str | None) -> list[str]:
    file_at = file_column_of(table, file_column)
    if file_at > 0 or len(table.header) == 1:
        refuse_shifted_rows(table, None, len(table.header))
    finder = FileFinder(table)
    return [finder.find(row, cell, must_exist=False) for row, cell in enumerate(table.column(file_at))]


def read_file_table(path: Path, file_column: str | None) -> list[str]:
    """The file of every row, in order. One that is missing is still listed, so that it fails alone when read."""
    return _files_of(open_table(path, file_column, None, labelled=False), file_column)


def read_sample_table(path: Path, file_column: str | None, sample_column: str) -> tuple[list[str], list[str]]:
    """The same files, and the sample of each. A row that is repeated counts once."""
    table = open_table(path, file_column, None, labelled=False)
    files, sample_at = _files_of(table, file_column), table.named(sample_column, "--by")
    refuse_shifted_rows(table, None, len(table.header))
    if "" in (samples := table.column(sample_at)):
        raise InputError(f"{table.where(samples.index(''))}: the sample is empty. Fill it in or delete the row.")
    rows = sorted(_first_of_each_file(table, files, files, [samples]))
    return [files[row] for row in rows], [samples[row] for row in rows]
