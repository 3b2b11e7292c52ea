"""The one reader of image files."""

from pathlib import Path

import numpy as np
from PIL import Image

from orbitpool.errors import InputError
from orbitpool.io.atomic import PathLike
from orbitpool.io.picture import Picture, check_size
from orbitpool.io.pillow import read_pillow
from orbitpool.io.tiff import arrange, named_axes, read_tiff

TIFF = {".tif", ".tiff", ".btf", ".tf8", ".stk", ".lsm"}
FITS = {".fits", ".fit", ".fts"}
JPEG = {".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".j2k", ".jpx", ".jpf"}
OTHERS = {".png", ".apng", ".bmp", ".dib", ".gif", ".webp", ".avif", ".tga", ".pbm", ".pgm", ".ppm", ".pnm"}
# These can't be read, but are named and not skipped.
VENDOR = {".czi", ".nd2", ".lif", ".oir", ".vsi", ".svs", ".ndpi", ".ims", ".dcm", ".heic", ".heif", ".jxl"}
SUFFIXES = TIFF | FITS | JPEG | OTHERS | VENDOR


def image_stem(path: PathLike) -> str:
    """The file's name without its suffix."""
    return Path(path).stem


def is_image_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def files_of(path: PathLike) -> list[Path]:
    """Every file that the image at `path` is read from. The first one stands for the image in a listing."""
    return [Path(path)]


def _read_fits(path: Path, channel_axis: int | str | None) -> Picture:
    try:
        from astropy.io import fits
    except ImportError:
        raise InputError("FITS needs astropy: pip install astropy") from None
    with fits.open(path, memmap=False) as units:
        unit = next((unit for unit in units if unit.is_image and len(unit.shape) >= 2), None)
        if unit is None:
            raise InputError("it holds no image")
        check_size(unit.shape)
        pixels = unit.data.squeeze()
    native = pixels.astype(pixels.dtype.newbyteorder("="))
    return Picture(arrange(native, named_axes("YX".rjust(native.ndim, "Q"), native.shape, channel_axis)))


def read_picture(path: PathLike, *, channel_axis: int | str | None = None) -> Picture:
    path = Path(path)
    suffix = path.suffix.lower()
    try:
        if suffix == ".zarr":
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
        if suffix in FITS:
            return _read_fits(path, channel_axis)
        return read_tiff(path, channel_axis) if suffix in TIFF else read_pillow(path)
    except InputError as error:
        raise InputError(f"Can't read {path}: {error}.") from None
    except Image.DecompressionBombError as error:
        raise InputError(f"Can't read {path}: it has too many pixels for its format. Save it as a TIFF.") from error
    except Exception as error:  # Each decoder has exception types of its own.
        reason = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"Can't read {path}: it is damaged or not an image ({reason}).") from error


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
