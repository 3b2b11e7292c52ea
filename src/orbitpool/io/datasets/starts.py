"""Finding the folder that holds the classes, starting from the one that a user gives."""

import os
from pathlib import Path
from typing import NamedTuple

from orbitpool.errors import InputError
from orbitpool.io.datasets import divisions
from orbitpool.io.datasets.folders import has_loose_images, subfolders
from orbitpool.io.datasets.listing import Listing
from orbitpool.io.datasets.sorted_copies import MARKER

METADATA = "metadata.csv"


class Start(NamedTuple):
    """The folder that holds the classes of one part of a data set."""

    folder: Path
    part_folder: Path | None = None  # The `train` or `test` folder that was entered on the way here.
    other_parts: tuple[Path, ...] = ()  # The folders of the other parts, if the data set is divided.

    @property
    def without(self) -> set[str]:
        """The subfolders that aren't classes."""
        return {part.name for part in self.other_parts if part.parent == self.folder}


def _is_wrapper(root: Path, folders: list[Path], class_level: int | None) -> bool:
    """Whether `root` holds only the folder that an archive unpacks into."""
    if len(folders) != 1 or has_loose_images(root) or has_loose_images(folders[0]):
        return False
    inside = subfolders(folders[0])
    if len(inside) < 2:  # An archive may unpack into `flowers/flowers`.
        return [folder.name for folder in inside if not folder.is_symlink()] == [folders[0].name]
    # A single site's folder is not a wrapper if `class_level` counts it as a level.
    for _ in range((class_level or 1) - 1):
        inside = [folder for parent in inside for folder in subfolders(parent)]
    return bool(inside)


def find_start(root: Path, split: str, class_level: int | None = None) -> Start:
    """Descend through folders that only wrap another, and into the `train` or `test` folder."""
    if os.path.lexists(root / METADATA) or (root / MARKER).exists():
        return Start(root)
    folders, parts = subfolders(root), divisions.part_folders(root)
    if len(folders) == 1 or (parts and split not in parts.values()):
        # The folder that is missing here may be a link to a disconnected drive.
        Listing(root, without=[folder.name for folder in folders]).refuse_dangling_folders()
    if class_level == 1 and all(map(has_loose_images, parts)):
        parts = {}
    others = [folder for folder in folders if folder not in parts]
    held_out = bool({"test", "val"} & set(parts.values()))
    if "train" in parts.values() or (parts and not others) or (held_out and split != "train"):
        chosen = divisions.choose_part(root, parts, split)
        if root.resolve().is_relative_to(chosen.resolve()):
            raise InputError(f"The link {chosen} leads back to a folder that holds it. Remove the link.")
        start = find_start(chosen, split, class_level)._replace(part_folder=chosen)
        del parts[chosen]
    elif _is_wrapper(root, others, class_level) and not root.resolve().is_relative_to(others[0].resolve()):
        start = find_start(others[0], split, class_level)
    else:
        if class_level is None:
            divisions.refuse_doubtful_class(others)
        start = Start(root)
    return start._replace(other_parts=(*start.other_parts, *parts))
