"""The one reader of image files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from orbitpool.errors import InputError
from orbitpool.io.atomic import PathLike
from orbitpool.io.images import ome_tiff
from orbitpool.io.images.channel_files import channel_files, merged
from orbitpool.io.images.fits import read_fits
from orbitpool.io.images.picture import Picture
from orbitpool.io.images.pillow import read_pillow
from orbitpool.io.images.tiff import read_tiff

TIFF = {".tif", ".tiff", ".btf", ".tf2", ".tf8", ".stk", ".lsm", ".qptiff"}
FITS = {".fits", ".fit", ".fts", ".fz"}
COMPRESSED_FITS = tuple(plain + packed for plain in (".fits", ".fit", ".fts") for packed in (".gz", ".bz2", ".fz"))
JPEG = {".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".j2k", ".jpx", ".jpf"}
OTHERS = {".png", ".apng", ".bmp", ".dib", ".gif", ".webp", ".avif", ".tga", ".pbm", ".pgm", ".ppm", ".pnm"}
# These formats can't be read. They count as images so that they raise an error and aren't just skipped.
VENDOR = {".czi", ".nd2", ".lif", ".oir", ".vsi", ".svs", ".ndpi", ".ims", ".dcm", ".heic", ".heif", ".jxl"}
SUFFIXES = TIFF | FITS | JPEG | OTHERS | VENDOR


def image_stem(path: PathLike) -> str:
    """The file's name without its suffix, or without both of a compressed FITS file's."""
    path = Path(path)
    return Path(path.stem).stem if path.name.lower().endswith(COMPRESSED_FITS) else path.stem


def is_image_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES or name.lower().endswith(COMPRESSED_FITS)


def is_fits(path: PathLike) -> bool:
    return os.fspath(path).lower().endswith((*FITS, *COMPRESSED_FITS))


def files_of(path: PathLike) -> list[Path]:
    """Every file that the image at `path` is read from. The first one stands for the image in a listing.

    The order is the same whichever file is given. Files that should be there but aren't are left out, so that the
    image is still listed, and reading it names them.
    """
    path = path if isinstance(path, Path) else Path(path)
    try:
        if path.name.lower().endswith(ome_tiff.SUFFIXES):
            return ome_tiff.ome_files(path)
        return [file for file in channel_files(path) if file == path or file.is_file()]
    except Exception:  # Reading the image says what is wrong with it.
        return [path]


@contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong while `path` is read into an InputError that names it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"Can't read {path}: {error}.") from None
    except Image.DecompressionBombError as error:
        raise InputError(f"Can't read {path}: it has too many pixels for its format. Save it as a TIFF.") from error
    except Exception as error:  # Each decoder has exception types of its own.
        reason = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"Can't read {path}: it is damaged or not an image ({reason}).") from error


def _read_file(path: Path, channel_axis: int | str | None) -> Picture:
    with naming_errors(path):
        if (suffix := path.suffix.lower()) == ".zarr":
            raise InputError("OME-Zarr is only read tile by tile, by `predict` with a segmenter. Export a TIFF")
        if not path.is_file():
            raise InputError("it is a folder" if path.is_dir() else "there is no such file")
        if not path.stat().st_size:
            raise InputError("the file is empty")
        if suffix in VENDOR:
            raise InputError(
                "convert it to OME-TIFF first, with Fiji (Plugins > Bio-Formats) or bfconvert; a photo, to JPEG"
            )
        if suffix in (".csv", ".tsv", ".npz"):
            raise InputError("give images or folders of them here. A classifier also takes one .npz on its own")
        if is_fits(path):
            return read_fits(path, channel_axis)
        if suffix == ome_tiff.COMPANION:
            return read_tiff(ome_tiff.first_member(path), channel_axis)
        return read_tiff(path, channel_axis) if suffix in TIFF else read_pillow(path)


def read_picture(path: PathLike, *, channel_axis: int | str | None = None) -> Picture:
    """Read an image with its metadata. nnU-Net's files of one channel each are merged."""
    path = Path(path)
    first, *others = channel_files(path)
    picture = _read_file(first, channel_axis)
    # nnU-Net keeps the three channels of a colour image in the first file.
    if not others or (picture.colours().shape[-1] > len(others) and not any(file.exists() for file in others)):
        return picture
    return merged({first: picture} | {file: _read_file(file, channel_axis) for file in others})


def read_image(path: PathLike, *, channel_axis: int | str | None = None) -> np.ndarray:
    """An image's true values: upright, channels last, in the file's own dtype.

    Parameters
    ----------
    channel_axis
        For a TIFF or FITS file that doesn't say which axis holds its channels: that axis, or `"none"`.

    Returns
    -------
    (height, width) or (height, width, channel), with a leading slice axis for a stack.
    """
    pixels = read_picture(path, channel_axis=channel_axis).colours()
    return np.ascontiguousarray(pixels.squeeze(tuple(axis for axis in (0, 3) if pixels.shape[axis] == 1)))
