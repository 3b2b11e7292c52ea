"""Text files and workbooks as rows of text."""

import csv
import datetime
import io
import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from orbitpool.errors import InputError

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
DELIMITERS = ",;\t|"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


class Row(NamedTuple):
    line: int
    cells: list[str]
    sheet: str | None = None

    def where(self, path: Path) -> str:
        return f"{path}, line {self.line}" if self.sheet is None else f"{path}, sheet {self.sheet!r}, row {self.line}"


def is_table(path: Path) -> bool:
    return path.suffix.lower() in TEXT_SUFFIXES + WORKBOOKS


def _decode(path: Path) -> str:
    from charset_normalizer import from_bytes

    # The library's own ranking can put Windows-1252 above valid UTF-8, and its threshold rejects tables full of
    # symbols. So it is asked for every encoding that fits, and the strictest is taken.
    fitting = from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    if not fitting:
        raise InputError(f'{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as "CSV UTF-8".')
    return str(min(fitting, key=lambda match: _ENCODINGS.index(match.encoding)))


def _records(path: Path, lines: list[str], delimiter: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    done = 0
    try:
        for cells in reader:
            yield Row(done + 1, cells)
            # A record that spans lines must be well quoted, or it has swallowed other rows.
            if reader.line_num > done + 1:
                list(csv.reader(lines[done : reader.line_num], reader.dialect, strict=True))
            done = reader.line_num
    except csv.Error:
        raise InputError(f"{path}, line {done + 1}: a quotation mark is never closed, or this is no table.") from None


def text_readings(path: Path) -> dict[str, Callable[[], Iterator[Row]]]:
    """A reader of rows for each delimiter that the file may have. A first line such as `sep=;` declares it."""
    lines = list(io.StringIO(_decode(path), newline=None))
    declared = re.match('"?sep=([^"\n])', lines[0], re.IGNORECASE) if lines else None
    if declared:
        lines[0] = "\n"
    return {mark: partial(_records, path, lines, mark) for mark in (declared[1] if declared else DELIMITERS)}


def _shown(cell: object) -> str:
    """A cell as a spreadsheet shows it. Every number is stored as a float, so 1.0 is `1`."""
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else f"{cell:.15g}"
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return str(cell.date())
    return str(cell)


def workbook_sheets(path: Path) -> dict[str, list[Row]]:
    """The rows of each visible sheet. A cell that is merged down several rows counts in each of them."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    sheets, has_merges = {}, path.suffix.lower() != ".ods"
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            for about in workbook.sheets_metadata:
                if about.typ != SheetTypeEnum.WorkSheet or about.visible != SheetVisibleEnum.Visible:
                    continue
                sheet = workbook.get_sheet_by_name(about.name, load_merged_cells=has_merges)
                cells = [list(map(_shown, row)) for row in sheet.to_python(skip_empty_area=False)]
                for (top, left), (bottom, _) in sheet.merged_cell_ranges if has_merges else []:
                    for below in cells[top + 1 : bottom + 1]:
                        below[left : left + 1] = cells[top][left : left + 1]
                sheets[about.name] = [Row(line, row, about.name) for line, row in enumerate(cells, 1)]
    except CalamineError as error:
        raise InputError(f"Can't read {path}: it is damaged, has a password, or is no workbook ({error}).") from None
    return sheets
