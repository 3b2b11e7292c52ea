"""Images, with or without labels, from class folders, a table or an .npz."""

import os
import warnings
from collections.abc import Iterable
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from orbitpool.errors import InputError
from orbitpool.io.atomic import PathLike
from orbitpool.io.datasets.arrays import load_images, load_images_and_labels
from orbitpool.io.datasets.class_folders import read_class_folders
from orbitpool.io.datasets.divisions import warn_of_shared_groups
from orbitpool.io.datasets.folders import check_exists, checked_images, examples, find_images, without_repeats
from orbitpool.io.datasets.labels import Labelled
from orbitpool.io.datasets.listing import Listing
from orbitpool.io.datasets.starts import METADATA, find_start
from orbitpool.io.datasets.tables.columns import is_turned_off
from orbitpool.io.datasets.tables.reading import read_file_table, read_label_table
from orbitpool.io.datasets.tables.sheets import is_table


class Dataset(NamedTuple):
    """Images, as paths or one array, with a label and perhaps a group for each."""

    images: list[str] | np.ndarray
    labels: np.ndarray
    groups: np.ndarray | None = None


def _is_npz(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".npz"


def _refuse_options(path: Path, kind: str, **options: object) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise InputError(f"--{given[0].replace('_', '-')} doesn't apply to {path}, which is {kind}.")


def table_of(path: PathLike, split: str) -> Path | None:
    """The label table that `read_dataset` would read for this path, if any."""
    path = Path(path)
    if not path.is_dir():
        return path if is_table(path) else None
    with suppress(InputError):  # `read_dataset` reports a folder that is no data set.
        if (table := find_start(path, split).folder / METADATA).is_file():
            return table
    return None


def _warn_of_unlisted_files(table: Path, listed: list[str]) -> None:
    """Warn of images that the table doesn't list, since someone who gives a folder expects all of it to be read."""
    known = set(map(os.path.abspath, listed))
    with suppress(InputError):  # Every row has found its file, so nothing else in the folder is a reason to stop.
        images = checked_images(Listing(table.parent), in_use=[table])
        if unlisted := [path for path in images if os.path.abspath(path) not in known]:  # noqa: PTH100
            count = "1 image that has" if len(unlisted) == 1 else f"{len(unlisted)} images that have"
            warnings.warn(f"Skipped {count} no row in {table} ({examples(unlisted)}).", stacklevel=3)


def _groups_of_other_part(path: Path, split: str, class_level: int | None, columns: dict[str, str | None]) -> set[str]:
    """The groups in the `test` folder when `train` is read, and the reverse.

    Errors in that other part are ignored here. They are reported when it is read itself.
    """
    other = "test" if split == "train" else "train"
    with suppress(InputError), warnings.catch_warnings(action="ignore"):
        start = find_start(path, other, class_level)
        if (table := start.folder / METADATA).is_file():
            return set(read_label_table(table, other, categorical=False, **columns)[0].groups or ())
        # A part may hold a single site, which is then not a group there; so every folder's name counts.
        return {
            names[-1] for names in Listing(start.part_folder or start.folder, without=start.without).images if names
        }
    return set()


def _from_folder(
    path: Path, split: str, class_level: int | None, columns: dict[str, str | None], categorical: bool
) -> Labelled:
    start = find_start(path, split, class_level)
    if os.path.lexists(table := start.folder / METADATA):
        check_exists(table)
        _refuse_options(path, f"labelled by {table}", class_level=class_level)
        found, listed = read_label_table(table, split, categorical=categorical, **columns)
        _warn_of_unlisted_files(table, listed)
    else:
        ungrouped = is_turned_off(columns["group_column"])
        _refuse_options(path, "a set of class folders", **columns | ({"group_column": None} if ungrouped else {}))
        found = read_class_folders(start, split, class_level, grouped=not ungrouped)
    if found.groups and start.other_parts:
        shared = set(found.groups) & _groups_of_other_part(path, split, class_level, columns)
        return found._replace(shared_groups=shared | set(found.shared_groups))
    return found


def read_dataset(
    path: PathLike,
    *,
    split: str = "train",
    file_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    class_level: int | None = None,
    categorical: bool = True,
) -> Dataset:
    """Images (as paths, or one array), labels and groups from class folders, a label table or an .npz.

    Parameters
    ----------
    split
        `"train"` or `"test"`: the part to take from a data set that is divided.
    file_column, label_column, group_column, split_column
        A table's columns, where their names aren't recognised. `"none"` turns off the groups or the division.
    class_level
        Which of several nested folders are the classes: 1 for the outer ones, 2 for those inside them.
    categorical
        False where the labels aren't classes, so that measurements and empty cells are read and not refused.
    """
    path = Path(path)
    check_exists(path)
    if class_level is not None and class_level < 1:
        raise InputError(f"--class-level counts from 1, for the outer folders; it can't be {class_level}.")
    columns = {"file_column": file_column, "label_column": label_column}
    columns |= {"group_column": group_column, "split_column": split_column}
    if path.is_dir():
        found = _from_folder(path, split, class_level, columns, categorical)
    elif _is_npz(path):
        _refuse_options(path, "an .npz", class_level=class_level, **columns)
        return Dataset(*load_images_and_labels(path, split, categorical=categorical))
    elif is_table(path):
        _refuse_options(path, "a table", class_level=class_level)
        found, _ = read_label_table(path, split, categorical=categorical, **columns)
    else:
        raise InputError(f"{path} is not a data set: give class folders, a label table (CSV or .xlsx), or an .npz.")
    warn_of_shared_groups(path, found.shared_groups)
    return Dataset(found.files, np.array(found.labels), None if found.groups is None else np.array(found.groups))


def list_images(inputs: Iterable[PathLike], *, file_column: str | None = None) -> list[str] | np.ndarray:
    """The images in files, folders and tables of files, in the order given; or those of one .npz on its own."""
    names = [os.fspath(given) for given in inputs]
    tables = {name for name in names if is_table(Path(name)) and Path(name).is_file()}
    if file_column is not None and not tables:
        raise InputError("--file-column doesn't apply here: none of the inputs is a table.")
    if len(names) == 1 and _is_npz(names[0]) and Path(names[0]).is_file():
        return load_images(Path(names[0]), "test")
    lists = []
    for are_tables, run in groupby(names, tables.__contains__):
        given = list(run)
        lists += [read_file_table(Path(name), file_column) for name in given] if are_tables else [find_images(given)]
    return without_repeats(lists)
