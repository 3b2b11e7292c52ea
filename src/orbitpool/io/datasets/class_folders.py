"""Data sets with a folder for each class."""

import re
import warnings
from functools import cache
from pathlib import Path
from typing import NamedTuple

from orbitpool.errors import InputError
from orbitpool.io.datasets import divisions
from orbitpool.io.datasets.class_links import (
    drop_second_links,
    refuse_links_between_classes,
    refuse_links_to_other_parts,
)
from orbitpool.io.datasets.folders import checked_images, describe_files, examples
from orbitpool.io.datasets.labels import Labelled, one_spelling, tidy
from orbitpool.io.datasets.levels import find_class_level, find_group_level
from orbitpool.io.datasets.listing import Listing, Names
from orbitpool.io.datasets.sorted_copies import MARKER, UNSORTED
from orbitpool.io.datasets.starts import Start


class Place(NamedTuple):
    """A folder's position among the classes, and the part of the data set (such as `train`) that it is in."""

    names: Names  # The path to the folder, leaving out any `train` or `test` folder.
    part: str | None


def _places(listing: Listing, root: Path) -> dict[Names, Place]:
    part_folders = cache(divisions.part_folders)
    places: dict[Names, Place] = {(): Place((), None)}
    for names in list(listing.images)[1:]:
        place, part = places[names[:-1]]
        folder, own = root.joinpath(*names), None
        if len(names) > 1 and divisions.part_mentioned(names[-1]):
            own = part_folders(folder.parent).get(folder)
            if listing.images[names[:-1]] and not own:  # `cat/test`, beside the other images of cats.
                own = divisions.part_named(names[-1])
        if own or (folder / MARKER).exists():  # A batch of sorted copies is neither a class nor a group.
            places[names] = Place(place, own or part)
        else:
            places[names] = Place((*place, names[-1]), part)
    return places


def _drop_unsorted(listing: Listing, root: Path) -> None:
    """In a batch of sorted copies, leave out the images that have no class yet, and the classes that got no image."""
    is_batch = cache(lambda names: root.joinpath(*names, MARKER).exists())
    filled = {names[:end] for names, paths in listing.images.items() if paths for end in range(len(names) + 1)}
    unsorted = []
    for names in list(listing.images):
        tops = (names[: end + 1] for end in range(len(names)) if is_batch(names[:end]))
        if any(top[-1] == UNSORTED or top not in filled for top in tops):
            unsorted += listing.images.pop(names)
    if unsorted and not listing.all_images():
        raise InputError(f"The images in {root} are all still in {UNSORTED}. Move them into a folder for each class.")
    if unsorted:
        warnings.warn(
            f"Left out {len(unsorted)} images that are still in {UNSORTED} ({examples(unsorted)}).", stacklevel=2
        )


def _refuse_empty_classes(listing: Listing, root: Path, empty: set[str], level: int) -> None:
    for names in listing.images:
        if len(names) == level + 1 and names[level] in empty:
            folder = root.joinpath(*names)
            kinds = describe_files([path for path in listing.skipped if Path(path).is_relative_to(folder)], folder)
            others = f", only {kinds}" if kinds else ""
            raise InputError(f"The class folder {folder} holds no images{others}. Add some, or remove it.")


def _class_names(root: Path, folders: list[str], level: int) -> dict[str, str]:
    if garbled := [name for name in folders if re.search("[\udc80-\udcff]", name)]:
        raise InputError(f"The name of the class folder {garbled[0]!r} in {root} is not UTF-8 text. Rename it.")
    if level == 0:  # Sibling folders are different classes, however alike their names.
        return {name: tidy(name, spaces=False) for name in folders}
    return dict(zip(folders, one_spelling([tidy(name) for name in folders], root), strict=True))


def _folders_of_part(root: Path, filled: dict[Names, Place], split: str) -> list[Names]:
    """The folders of one part if each class is divided, as into `cat/train` and `cat/test`; otherwise all folders."""
    parts = {place.part for place in filled.values()}
    if parts <= {None, "unlabelled"}:
        return list(filled)
    wanted = divisions.wanted_part(split, parts)
    if not (chosen := [names for names, place in filled.items() if (place.part or "train") == wanted]):
        raise InputError(f"{root} has no '{split}' folder in any class. Give the folder of another data set.")
    if split == "train" and "train" not in parts:  # The user may not have meant these as a division.
        left_out = ["/".join(names) for names, place in filled.items() if place.part]
        warnings.warn(f"Left out of training, by their names: {examples(left_out)} in {root}.", stacklevel=2)
    return chosen


def _groups(root: Path, place_of: dict[str, Names], level: int) -> list[str]:
    """Each image's folder at `level`. An image that lies outside those folders is a group of its own."""
    if alone := [path for path, place in place_of.items() if len(place) <= level]:
        named = sorted({place[level] for place in place_of.values() if len(place) > level})
        warnings.warn(
            f"In {root}, the folders {examples(named)} are groups, and each image outside them counts as a group of "
            f"its own ({examples(alone)}). If it belongs to one of them, move it there.",
            stacklevel=2,
        )
    return [place[level] if len(place) > level else path for path, place in place_of.items()]


def read_class_folders(start: Start, split: str, class_level: int | None, *, grouped: bool) -> Labelled:
    """The files of one split, with the labels and groups that the names of their folders give."""
    root = start.folder
    listing = Listing("" if root == Path() else root, without=start.without)
    _drop_unsorted(listing, root)
    images = set(checked_images(listing))
    places = _places(listing, root)
    filled = {names: places[names] for names, paths in listing.images.items() if paths}
    if set(filled) == {()}:
        raise InputError(f"{root} needs one folder of images for each class, or give a table of files and labels.")
    occupied = {place for place, _ in filled.values() if place}
    level = find_class_level(root, occupied) if class_level is None else class_level - 1
    if stray := [listing.images[names][0] for names, (place, _) in filled.items() if len(place) <= level]:
        advice = " If the classes are further out, say where with --class-level." if level else ""
        raise InputError(f"{stray[0]} is in no class folder. Move it into one, or out of {root}.{advice}")
    refuse_links_between_classes(listing, root, level)
    if split == "train":
        refuse_links_to_other_parts(listing, start)

    # Whatever lies in a `test` folder is test data, however it is divided inside.
    chosen = list(filled) if start.part_folder and split != "train" else _folders_of_part(root, filled, split)
    classes = _class_names(root, [filled[names].names[level] for names in chosen], level)
    if split == "train":
        every_class = {place[level] for place, _ in places.values() if len(place) > level}
        _refuse_empty_classes(listing, root, every_class - set(classes), level)

    place_of = {path: filled[names].names for names in chosen for path in listing.images[names] if path in images}
    labels = {path: classes[place[level]] for path, place in place_of.items()}
    drop_second_links(listing, labels)
    if not grouped or (group_level := find_group_level(occupied, level)) is None:
        return Labelled(list(labels), list(labels.values()))
    parts = {names: place.part or "train" for names, place in filled.items() if len(place.names) > group_level}
    training, test = (
        {filled[names].names[group_level] for names in parts if parts[names] == part}
        for part in ("train", divisions.wanted_part("test", set(parts.values())))
    )
    groups = _groups(root, {path: place_of[path] for path in labels}, group_level)
    return Labelled(list(labels), list(labels.values()), groups, training & test)
