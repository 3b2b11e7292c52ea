"""Finding the file that a table's cell names."""

import os
import re
import unicodedata
from functools import cached_property
from pathlib import Path

from orbitpool.errors import InputError
from orbitpool.io.datasets.listing import Listing, is_zarr
from orbitpool.io.datasets.tables.columns import Table
from orbitpool.io.images.reading import image_stem


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name.removeprefix("./")).casefold()


def _existing(folder: Path, name: str) -> list[str]:
    """The path in a list, or an empty list. Both Unicode forms are tried, since macOS stores accents decomposed."""
    for spelling in dict.fromkeys((name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))):
        path = str(folder / spelling)
        if os.path.isfile(path) or (is_zarr(path) and os.path.isdir(path)):  # noqa: PTH112, PTH113
            return [path]
    return []


class FileFinder:
    """Finds a cell's file: from the table's folder, then as a unique name under it, then from the working directory."""

    def __init__(self, table: Table) -> None:
        self.table, self.folder = table, table.path.parent
        # `predict` and `embed` write paths as they were given to them, wherever the table goes.
        self.is_result = table.header[0] == "file" and bool(table.matching(["confidence", "f0"]))

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        """The images under the table's folder, by each ending of their paths, with and without the suffix."""
        index: dict[str, list[str]] = {}
        for folders, paths in Listing("" if self.folder == Path() else self.folder).images.items():
            for path in paths:
                stem = image_stem(path)
                for name in {Path(path).name, stem}:
                    for start in range(len(folders) + 1):
                        index.setdefault(_key("/".join((*folders[start:], name))), []).append(path)
                if re.fullmatch(r"0\d+", stem):  # A spreadsheet turns the id 007 into 7.
                    index.setdefault(f"/{int(stem)}", []).append(path)
        return index

    def _matches(self, name: str) -> list[str]:
        if found := _existing(self.folder, name) or (_existing(Path(), name) if self.is_result else []):
            return found
        if Path(name).is_absolute():
            return []
        return (
            self._by_ending.get(_key(name))
            or self._by_ending.get(f"/{name}")
            or _existing(Path(), name)
            or (_existing(self.folder.absolute().parent, name) if "/" in name else [])
        )

    def find(self, row: int, cell: str, *, must_exist: bool) -> str:
        if not cell:
            raise InputError(f"{self.table.where(row)}: the file name is empty. Fill it in or delete the row.")
        name = cell.replace("\\", "/")
        matches = self._matches(name)
        if len(matches) == 1:
            return matches[0]
        if not matches and not must_exist:
            return str(self.folder / name)
        problem = f"could be {matches[0]} or {matches[1]}" if matches else "is not under the table's folder"
        raise InputError(f"{self.table.where(row)}: {cell} {problem}. Give its path from that folder.")
