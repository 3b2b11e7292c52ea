"""Label tables in, result tables out."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from orbitpool.errors import InputError
from orbitpool.io.atomic import PathLike, replacing
from orbitpool.io.folders import images_under

HEADERS = {
    "file": ("file", "filename", "filepath", "path", "imagepath", "image", "imagename", "imageid", "name", "id"),
    "label": ("label", "class", "classname", "category", "target"),
    "group": ("group",),
    "split": ("split", "subset"),
}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def _records(table: Path, reader: Any, lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    """The rest, with line numbers. One that spans lines must be well quoted, or it has swallowed other rows."""
    done = reader.line_num
    for cells in reader:
        if reader.line_num > done + 1:
            try:
                list(csv.reader(lines[done : reader.line_num], reader.dialect, strict=True))
            except csv.Error:
                raise InputError(f"{table}, line {done + 1}: a quotation mark is never closed.") from None
        yield done + 1, cells
        done = reader.line_num


def _rows(table: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows under the header, with their line numbers. The header is the first row that names both columns."""
    try:
        lines = list(io.StringIO(table.read_text("utf-8-sig")))
    except UnicodeDecodeError:
        raise InputError(f'{table} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    for delimiter in ",;\t|":
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        for row in reader:
            names = [re.sub("[^a-z0-9]", "", cell.lower()) for cell in row]
            found = {key: [names.index(a) for a in aliases if a in names] for key, aliases in HEADERS.items()}
            if found["file"] and found["label"]:
                for line, cells in _records(table, reader, lines):
                    if any(cell.strip() for cell in cells) and cells != row:
                        cells += [""] * len(row)
                        yield line, {key: cells[at[0]].strip() for key, at in found.items() if at}
                return
    raise InputError(f"{table} needs a header with the columns 'file' and 'label'. If it has no labels, move it away.")


def read_table(table: Path) -> list[dict[str, str]]:
    """Each row's `file` and `label`, and `group` and `split` if there are such columns. Labels stay text."""

    @cache
    def by_ending() -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for path in images_under(table.parent):
            relative = PurePosixPath(unicodedata.normalize("NFC", Path(path).relative_to(table.parent).as_posix()))
            for parts in relative.parts, relative.with_suffix("").parts:
                for start in range(len(parts)):
                    index.setdefault("/".join(parts[start:]).casefold(), []).append(path)
        return index

    rows, labels = [], dict[str, str]()
    try:
        for line, row in _rows(table):
            if empty := [column for column, cell in row.items() if not cell]:
                raise InputError(f"{table}, line {line}: the {empty[0]} is empty. Fill it in or delete the row.")
            name = row["file"].replace("\\", "/")
            key = unicodedata.normalize("NFC", name.removeprefix("./")).casefold()
            matches = [str(table.parent / name)] if (table.parent / name).is_file() else by_ending().get(key, [])
            if len(matches) != 1:
                problem = f"could be {matches[0]} or {matches[1]}" if matches else "is not under the table's folder"
                raise InputError(f"{table}, line {line}: {row['file']} {problem}. Give its path from that folder.")
            label = unicodedata.normalize("NFC", row["label"])
            if (earlier := labels.setdefault(matches[0], label)) != label:
                raise InputError(f"{table}, line {line}: {row['file']} is both {earlier!r} and {label!r}. Keep one.")
            rows.append(row | {"file": matches[0], "label": label})
    except csv.Error as error:
        raise InputError(f"{table} is not a CSV table: {error}.") from None
    if not rows:
        raise InputError(f"{table} has a header but no rows.")
    return rows


def as_text(cell: object) -> str:
    """A spreadsheet runs text that starts like a formula; an apostrophe before it keeps it text."""
    text = str(cell)
    risky = text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return "'" + text if risky and not _NUMBER.fullmatch(text) else text


def write_table(path: PathLike, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write rows as they come. Floats get six decimals."""
    with replacing(path) as partial, partial.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(as_text, header))
        writer.writerows([f"{cell:.6f}" if isinstance(cell, float) else as_text(cell) for cell in row] for row in rows)
