"""Data sets that come divided into training and test parts, by folders or in a table."""

import os
import re
from pathlib import Path

from orbitpool.errors import InputError
from orbitpool.io.folders import loose_images, subfolders

_WORDS = {
    "train": ("train", "training"),
    "test": ("test", "testing", "holdout"),
    "val": ("val", "valid", "validation", "dev", "eval", "evaluation"),
    "unlabelled": ("pred", "unlabelled", "unlabeled"),
}
_PARTS = {word: part for part, words in _WORDS.items() for word in words}


def _mentioned(name: str) -> str | None:
    """The part that a name such as `Test set` or `seg_train` speaks of."""
    words = (word.removesuffix("set") for word in re.findall("[a-z]+", name.lower()))
    return next((_PARTS[word] for word in words if word in _PARTS), None)


def _wanted(split: str, parts: set[str | None]) -> str:
    return "val" if split == "test" and split not in parts else split


def _part_in(folder: Path) -> str | None:
    """A folder of images that merely mentions a part, such as `test_tube`, is a class."""
    plain = re.sub("[_ -]?(set|data|images)$", "", folder.name.lower())
    return _PARTS.get(plain) or (part if (part := _mentioned(folder.name)) and not loose_images(folder) else None)


def split_folder(root: Path, split: str) -> Path:
    """The `train` or `test` folder if `root` is divided so, and otherwise `root`."""
    folders = subfolders(root) if root.is_dir() else []
    parts = {folder: part for folder in folders if (part := _part_in(folder))}
    # Among other folders, one such name is a class (a railway train); two are a split.
    if len(set(parts.values())) < 2 and (not parts or len(folders) > 1):
        return root
    wanted = _wanted(split, set(parts.values()))
    if len(chosen := [folder for folder, part in parts.items() if part == wanted]) != 1:
        raise InputError(f"{root} has no single '{split}' folder. Name the one to use, such as {min(chosen or parts)}.")
    return chosen[0]


def _part_of(row: dict[str, str], table: Path) -> str | None:
    if "split" in row:
        return _mentioned(row["split"])
    folders = [name.lower() for name in Path(os.path.relpath(row["file"], table.parent)).parent.parts]
    if folders[-1:] == [row["label"].lower()]:
        folders.pop()  # That one is the class.
    return next((_PARTS[name] for name in folders if name in _PARTS), None)


def split_rows(rows: list[dict[str, str]], table: Path, split: str) -> list[dict[str, str]]:
    """A table of several parts says which is which in a column, or by the folder that each file is in."""
    parts = [_part_of(row, table) for row in rows]
    if len({row["split"].lower() for row in rows} if "split" in rows[0] else set(parts) - {None}) < 2:
        return rows
    if None in parts:
        row = rows[parts.index(None)]
        odd = f"the split {row['split']!r}" if "split" in row else f"the folder of {row['file']}"
        raise InputError(f"{table} is divided, but {odd} is none of train, val and test. Give each row one of those.")
    wanted = _wanted(split, set(parts))
    if wanted not in parts:
        raise InputError(f"{table} has no rows of the '{split}' split.")
    return [row for row, part in zip(rows, parts, strict=True) if part == wanted]
