"""Folders that divide a data set into training and test parts, and the words that name those parts."""

import re
import warnings
from collections.abc import Collection, Iterable
from pathlib import Path

from orbitpool.errors import InputError
from orbitpool.io.datasets.folders import examples, has_loose_images, subfolders
from orbitpool.io.datasets.levels import are_sources

_WORDS = {
    "train": ("train", "training"),
    "test": ("test", "testing", "holdout", "heldout"),
    "val": ("val", "valid", "validation", "dev", "eval", "evaluation"),
    "unlabelled": ("pred", "unlabelled", "unlabeled"),
}
_PARTS = {word: part for part, words in _WORDS.items() for word in words}


def part_named(name: str) -> str | None:
    """The part that a whole name stands for, such as `Test` or `training_set`; None if it has other words too."""
    return _PARTS.get(re.sub("[_ -]?(set|data|images)$", "", name.lower()))


def part_mentioned(name: str) -> str | None:
    """The part that any word in a name stands for, as in `seg_train` or `test 2`."""
    words = (word.removesuffix("set") for word in re.findall("[a-z]+", name.lower()))
    return part_named(name) or next((_PARTS[word] for word in words if word in _PARTS), None)


def wanted_part(split: str, parts: Collection[str | None]) -> str:
    """The part to read for `split`. Where there is no test part, the validation part takes its place."""
    return "val" if split == "test" and split not in parts else split


def _named_like_parts(folders: Iterable[Path]) -> dict[Path, str]:
    """The folders named like parts. One that holds images and merely mentions a part (`test_tube`) is a class."""
    mentions = {folder: part for folder in folders if (part := part_mentioned(folder.name))}
    return {
        folder: part for folder, part in mentions.items() if part_named(folder.name) or not has_loose_images(folder)
    }


def _plainly_divided(parts: dict[Path, str], folders: list[Path]) -> bool:
    """Whether the folders are clearly a split. One such name among others may be a class, such as railway `train`."""
    return len(set(parts.values())) > 1 or (len(parts) == len(folders) == 1 and "unlabelled" not in parts.values())


def _repeats_classes(folder: Path, siblings: list[Path]) -> bool:
    """Whether `folder` repeats its siblings' classes, as `test/cat` does beside `cat` or beside `site1/cat`."""
    inside = {path.name.casefold() for path in subfolders(folder)}
    if not inside or inside & {sibling.name.casefold() for sibling in siblings}:
        return bool(inside)
    shared = inside & {path.name.casefold() for sibling in siblings for path in subfolders(sibling)}
    return len(shared) > 1 and not are_sources(shared)


def part_folders(root: Path) -> dict[Path, str]:
    """The subfolders that are parts of a division rather than classes, each with its part."""
    folders = subfolders(root)
    parts = _named_like_parts(folders)
    if not parts or _plainly_divided(parts, folders):
        return parts
    siblings = [folder for folder in folders if folder not in parts]
    return {
        folder: part
        for folder, part in parts.items()
        if part != "train" and (not siblings or _repeats_classes(folder, siblings))
    }


def refuse_doubtful_class(folders: list[Path]) -> None:
    """Stop at a class folder that could as well be a part, such as `test` beside `cat` and `dog`."""
    for folder in folders:
        if not (part := part_named(folder.name)):
            continue
        siblings = [other for other in folders if other != folder]
        if part == "train":
            doubtful = (
                len(subfolders(folder)) > 1 and not has_loose_images(folder) and not all(map(subfolders, siblings))
            )
        else:  # `test` beside `control` alone, or `valid` beside `invalid`, is a class.
            opposites = {f"{prefix}{folder.name.lower()}" for prefix in ("in", "not_", "non_")}
            doubtful = len(siblings) > 1 and not any(other.name.lower() in opposites for other in siblings)
        if doubtful:
            raise InputError(
                f"{folder} could be a class, or the {part} part of the data set. "
                "If it is a class, pass --class-level 1; if not, move it away from the class folders."
            )


def choose_part(root: Path, parts: dict[Path, str], split: str) -> Path:
    wanted = wanted_part(split, set(parts.values()))
    if len(chosen := [folder for folder, part in parts.items() if part == wanted]) != 1:
        raise InputError(f"{root} has no single '{split}' folder. Name the one to use, such as {min(chosen or parts)}.")
    return chosen[0]


def split_folder(root: Path, split: str) -> Path:
    """The `train` or `test` folder if `root` is divided so, and otherwise `root`."""
    folders = subfolders(root) if root.is_dir() else []
    parts = _named_like_parts(folders)
    return choose_part(root, parts, split) if _plainly_divided(parts, folders) else root


def warn_of_shared_groups(source: Path, groups: Iterable[str]) -> None:
    """Warn of groups that are in both training and test, which make the test easier than new groups will be."""
    if shared := sorted(groups):
        count = "1 group has" if len(shared) == 1 else f"{len(shared)} groups have"
        warnings.warn(
            f"In {source}, {count} both training and test images ({examples(shared)}), so the test accuracy "
            "may be higher than on new groups. Keep each group on one side.",
            stacklevel=2,
        )
