"""Labelled images from class folders, a label table or an .npz."""

import re
import unicodedata
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from orbitpool.errors import InputError
from orbitpool.io.atomic import PathLike
from orbitpool.io.divisions import split_folder, split_rows
from orbitpool.io.folders import find_images, images_under, loose_images, subfolders
from orbitpool.io.tables import read_table


class Dataset(NamedTuple):
    images: list[str] | np.ndarray
    labels: np.ndarray
    groups: np.ndarray | None = None


def read_arrays(path: Path, split: str, *, labelled: bool = True) -> Dataset:
    """`train_images` and `train_labels` (MedMNIST), `x_train` and `y_train` (Keras), or `images` and `labels`."""
    layouts = (f"{split}_images", f"{split}_labels"), (f"x_{split}", f"y_{split}"), ("images", "labels")
    try:
        with np.load(path, allow_pickle=False) as arrays:
            names = list(arrays)
            keys = next((keys for keys in layouts if set(keys[: 1 + labelled]) <= set(names)), None)
            found = keys and (arrays[keys[0]], arrays[keys[1]] if labelled else np.empty(0))
    except (ValueError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(f"Can't read {path}: it is damaged or not an .npz of plain arrays.") from error
    if not found:
        raise InputError(f"{path} needs the arrays {' and '.join(layouts[0])}; it has {', '.join(names) or 'none'}.")
    images, labels = found
    if labelled and (labels.size != len(images) or not len(images)):
        raise InputError(f"{path} needs one label an image; it has {len(images)} images and labels of {labels.shape}.")
    if images.ndim == 4 and len(set(images.shape[1:])) == 1 and images.shape[1] > 16:
        raise InputError(f"{path} holds volumes of {images.shape[1:]}, not images. Save their slices or projections.")
    if labels.dtype.kind == "S":
        labels = np.strings.decode(labels.astype(bytes))
    return Dataset(images, labels.reshape(-1))


def _from_table(table: Path, split: str) -> Dataset:
    rows = split_rows(read_table(table), table, split)
    groups = np.array([row["group"] for row in rows]) if "group" in rows[0] else None
    return Dataset([row["file"] for row in rows], np.array([row["label"] for row in rows]), groups)


def _from_folders(root: Path, split: str) -> Dataset:
    if (root / "metadata.csv").is_file():
        return _from_table(root / "metadata.csv", split)
    if (part := split_folder(root, split)) != root:
        return _from_folders(part, split)
    folders = subfolders(root)
    lone = len(folders) == 1 and not loose_images(root) and not loose_images(folders[0])
    if lone and len(subfolders(folders[0])) > 1:  # The folder that an archive unpacks into.
        return _from_folders(folders[0], split)
    divided = not any(loose_images(folder) or split_folder(folder, split) == folder for folder in folders)
    by_class = {folder: images_under(split_folder(folder, split) if divided else folder) for folder in folders}
    if not (paths := [path for found in by_class.values() for path in found]):
        find_images([root])
        raise InputError(f"{root} needs one folder of images for each class, or give a table of files and labels.")
    if loose := loose_images(root):
        raise InputError(f"{loose[0]} is in no class folder. Move it into one, or out of {root}.")
    if split == "train" and (empty := [folder for folder, found in by_class.items() if not found]):
        raise InputError(f"The class folder {empty[0]} holds no images. Add some, or remove it.")
    if garbled := [folder for folder in folders if re.search("[\udc80-\udcff]", folder.name)]:
        raise InputError(f"The name of the class folder {str(garbled[0])!r} is not UTF-8 text. Rename it.")
    labels = [unicodedata.normalize("NFC", folder.name) for folder, found in by_class.items() for _ in found]
    return Dataset(paths, np.array(labels))


def read_dataset(path: PathLike, *, split: str = "train") -> Dataset:
    """Images (as paths, or one array), labels and groups from class folders, a label table or an .npz.

    Parameters
    ----------
    split
        `"train"` or `"test"`: the part to take from an .npz, or from a folder that holds both.
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"Can't read {path}: there is no such file or folder.")
    if path.is_dir():
        return _from_folders(path, split)
    if path.suffix.lower() == ".npz":
        return read_arrays(path, split)
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return _from_table(path, split)
    raise InputError(f"{path} is not a data set: give class folders, a label table saved as CSV, or an .npz.")
