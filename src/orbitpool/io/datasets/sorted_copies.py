"""Copies of images in a folder for each class, where people correct them by dragging. Nothing is moved or replaced."""

import io
import os
import re
import shutil
from collections import Counter
from collections.abc import Iterable
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from orbitpool.errors import InputError
from orbitpool.io.atomic import PathLike
from orbitpool.io.datasets.listing import Listing
from orbitpool.io.digests import digest_of_bytes, digest_of_files
from orbitpool.io.images.reading import image_stem
from orbitpool.io.images.sources import Images

MARKER = ".orbitpool-sorting"
"""A hidden file in such a folder. Its empty class folders and its unsorted images are then no part of a data set."""
UNSORTED = "_unsorted"
_HARD = "A model suggested these images because it was unsure of them.\n"
# What a folder's name can't hold on some system, or would hide it from a listing.
_FORBIDDEN = re.compile(
    r'[<>:"/\\|?*\x00-\x1f]|^[.~ ]|[. ]$|^(?=_unsorted$|(con|prn|aux|nul|com\d|lpt\d)$).|\.(?=zarr$)', re.I
)


def folder_name(label: object) -> str:
    """The name of a class's folder. Characters that it can't hold are written as in a URL."""
    return _FORBIDDEN.sub(lambda found: f"%{ord(found[0]):02X}", str(label)) or "%00"


def check_sorting_folder(folder: Path, inputs: Iterable[PathLike]) -> None:
    """The copies must not be taken for originals later, nor the originals for copies."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    real = folder.resolve()
    for given in inputs:
        if real.is_relative_to(other := Path(given).resolve()) or other.is_relative_to(real):
            raise InputError(
                f"The copies in {folder} would be mixed with the input {given}. Choose a folder beside it."
            )


def were_suggested(files: Iterable[Path]) -> bool:
    """Whether any of these images lies in a class folder of a batch that a model chose, and so is harder than most."""
    markers = {file.parent.parent / MARKER for file in files}
    return any(marker.is_file() and marker.read_bytes() == _HARD.encode() for marker in markers)


class _Copy(NamedTuple):
    stem: str
    suffix: str
    source: Path | bytes

    @property
    def digest(self) -> str:
        return digest_of_files([self.source]) if isinstance(self.source, Path) else digest_of_bytes(self.source)


def _copy_of(images: Images, index: int) -> _Copy:
    """An image's own file. One that has none to itself, such as a slice or an array, becomes a TIFF."""
    files, (number, plane) = images.files(index), images.place(index)
    stem = image_stem(files[0]) if files else f"image {number}"
    if len(files) == 1 and plane is None:
        return _Copy(stem, files[0].name.removeprefix(stem), files[0])
    return _Copy(stem if plane is None else f"{stem}[{plane}]", ".tif", tiff_bytes(images.picture(index).pixels))


def tiff_bytes(pixels: np.ndarray) -> bytes:
    """A TIFF of (slice, height, width, channel) that is read back with the same axes."""
    import tifffile

    buffer = io.BytesIO()
    if pixels.shape[3] == 3:
        tifffile.imwrite(buffer, pixels, photometric="rgb", metadata={"axes": "ZYXS"})
    else:
        tifffile.imwrite(buffer, np.moveaxis(pixels, 3, 1), photometric="minisblack", metadata={"axes": "ZCYX"})
    return buffer.getvalue()


class SortingFolder:
    """An image that is in the folder already stays where it is, since someone may have put it there."""

    def __init__(self, folder: Path) -> None:
        present = Listing(folder).all_images() if folder.exists() else []
        self.folder, self.present = folder, Counter(digest_of_files([path]) for path in present)

    def holds(self, images: Images, index: int) -> bool:
        return bool(self.present) and _copy_of(images, index).digest in self.present

    def prepare(self, labels: Iterable[object]) -> None:
        """Make a folder for every class, so that there is one to drag each image to."""
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / MARKER).touch()
        for label in labels:
            (self.folder / folder_name(label)).mkdir(exist_ok=True)

    def mark_as_suggested(self) -> None:
        (self.folder / MARKER).write_bytes(_HARD.encode())

    def add(self, images: Images, index: int, label: object | None) -> bool:
        """Copy one image under its own name or, if that is taken, a numbered one. False if it was there already."""
        copy = _copy_of(images, index)
        if self.present and self.present[digest := copy.digest]:
            self.present[digest] -= 1
            return False
        folder = self.folder / (UNSORTED if label is None else folder_name(label))
        folder.mkdir(exist_ok=True)
        names = chain([copy.stem], (f"{copy.stem} ({number})" for number in count(2)))
        target = next(path for name in names if not os.path.lexists(path := folder / (name + copy.suffix)))
        partial = folder / ".partial-copy"
        shutil.rmtree(partial, ignore_errors=True)
        if isinstance(copy.source, bytes):
            partial.write_bytes(copy.source)
        else:
            (shutil.copytree if copy.source.is_dir() else shutil.copyfile)(copy.source, partial)
        partial.rename(target)
        return True
