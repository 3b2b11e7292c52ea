"""Data sets in an .npz, whose headers are checked before any memory is taken."""

import lzma
import math
import tokenize
import zipfile
import zlib
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from orbitpool.errors import InputError
from orbitpool.io.datasets.labels import refuse_measurements
from orbitpool.io.images.picture import DEFLATE_RATIO

_DAMAGE = (ValueError, EOFError, TypeError, SyntaxError, RuntimeError, OSError, tokenize.TokenError)
_DAMAGE_IN_ZIP = (zipfile.BadZipFile, zlib.error, lzma.LZMAError)


def _shape(archive: zipfile.ZipFile, name: str, path: Path) -> tuple[int, ...]:
    """An array's shape from its header. A shape that needs more bytes than the file can hold is refused."""
    entry = archive.getinfo(f"{name}.npy")
    with archive.open(entry) as file:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
        start = file.tell()
    if dtype.hasobject:
        raise InputError(f"{path} holds {name} as Python objects, which can run code when loaded. Save plain arrays.")
    # The zip directory's sizes may be as wrong as the header's, so the file's true size bounds them.
    ratio = 1 if entry.compress_type == zipfile.ZIP_STORED else DEFLATE_RATIO
    held = min(entry.file_size, ratio * min(entry.compress_size, path.stat().st_size)) - start
    if min(shape, default=0) < 0 or math.prod(shape) * max(dtype.itemsize, 1) > held:
        raise InputError(f"Can't read {path}: it is damaged, for {name} declares {shape} but holds {held} bytes.")
    return shape


def _choose_arrays(archive: zipfile.ZipFile, path: Path, split: str, labelled: bool) -> tuple[str, ...]:
    names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    layouts = [(f"{split}_images", f"{split}_labels"), (f"x_{split}", f"y_{split}"), (f"X_{split}", f"y_{split}")]
    layouts += [("images", "labels")]
    if split == "test":
        layouts += [("val_images", "val_labels"), ("x_val", "y_val")]
    for layout in layouts:
        if set(needed := layout if labelled else layout[:1]) <= set(names):
            return needed
    raise InputError(f"{path} needs the arrays {' and '.join(layouts[0])}; it has {', '.join(names) or 'none'}.")


def _check_shapes(path: Path, images: tuple[int, ...], labels: tuple[int, ...] | None = None) -> None:
    count = images[0] if images else 0
    if labels is not None and not 0 < count == math.prod(labels) == max(labels, default=1):
        raise InputError(f"{path} needs one label an image; it has {count} images and labels of {labels}.")
    if not images or 0 in images:
        raise InputError(f"{path} holds no images: their array is {images}.")
    if len(images) == 4 and len(set(images[1:])) == 1 and images[1] > 16:
        raise InputError(f"{path} holds volumes of {images[1:]}, not images. Save their slices or projections.")


def _read(path: Path, split: str, *, labelled: bool) -> list[np.ndarray]:
    with path.open("rb") as file:  # Outside the `try`, so that a file that can't be opened isn't called damaged.
        try:
            with zipfile.ZipFile(file) as archive:
                names = _choose_arrays(archive, path, split, labelled)
                _check_shapes(path, *(_shape(archive, name, path) for name in names))
                return [npy.read_array(archive.open(f"{name}.npy"), allow_pickle=False) for name in names]
        except InputError:
            raise
        except _DAMAGE + _DAMAGE_IN_ZIP as error:
            raise InputError(f"Can't read {path}: it is damaged or not an .npz of plain arrays.") from error


def load_images(path: Path, split: str) -> np.ndarray:
    return _read(path, split, labelled=False)[0]


def load_images_and_labels(path: Path, split: str, *, categorical: bool) -> tuple[np.ndarray, np.ndarray]:
    images, labels = _read(path, split, labelled=True)
    labels = labels.reshape(-1)
    if labels.dtype.kind == "S":
        try:
            labels = np.strings.decode(labels)
        except UnicodeDecodeError:
            raise InputError(f"The labels of {path} are bytes that are not UTF-8 text. Save them as strings.") from None
    if labels.dtype.kind == "f" and len(missing := np.flatnonzero(~np.isfinite(labels))):
        raise InputError(f"In {path}, the label of image {missing[0]} is {labels[missing[0]]}. Leave such images out.")
    if split == "train" and categorical:
        values, counts = np.unique(labels, return_counts=True)
        by_label = dict(zip(map(str, values), counts.tolist(), strict=True))
        refuse_measurements(by_label, f"The array of labels in {path}", overruled_by=None)
    return images, labels
