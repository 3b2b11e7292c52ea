"""FITS files: which extensions make up the image, and which way up it is."""

import math
import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from orbitpool.errors import InputError
from orbitpool.io.images.axes import arrange, named_axes
from orbitpool.io.images.picture import DEFLATE_RATIO, Picture, check_holds, check_size, cut_short, upright

if TYPE_CHECKING:
    from astropy.io.fits import HDUList, Header, ImageHDU

FIRST_ROW_AT_BOTTOM = 4  # As an EXIF orientation.
# Words in the names of extensions that describe an image: its errors, weights, quality flags and the like.
AUXILIARY = re.compile(
    r"ERR(ORS?)?|STAT|(I|INV)?VAR(IANCE)?|SIG(MA)?|STD(DEV)?|UNC(ERT(AINTY)?)?|RMS|NOISE|WHT|WGT|WEIGHTS?(MAP)?"
    r"|DQ|QUAL(ITY)?|FLAGS?|MASKS?|MSK|BPM|BADPIX|CON|CTX|CONTEXT|EXP(OSURE|MAP|TIME)?|COV(ERAGE)?|SAMP|TIME|AREA"
    r"|PSF|BKG|BACKGROUND|SEG(MAP|MENTATION)?|WCSDVARR|IMARR"
)
# The most bytes that one compressed byte can stand for, where quantising has halved 64-bit values first.
BEST_RATIOS = {"NOCOMPRESS": 2, "RICE_1": 1024, "GZIP_1": 2 * DEFLATE_RATIO, "GZIP_2": 2 * DEFLATE_RATIO}
BEST_OTHER_RATIO = 2**20  # H-compress has no bound, but this allows for a blank tile of 4,096² pixels.


def _check_tiles(header: "Header", stored: int) -> None:
    """The table that holds a tile-compressed image must have a row for each tile, and enough bytes."""
    shape = [header[f"ZNAXIS{k + 1}"] for k in range(header["ZNAXIS"])]
    tiles = math.prod(-(-side // header.get(f"ZTILE{k + 1}", 1 if k else side)) for k, side in enumerate(shape))
    if header["NAXIS2"] < tiles:
        raise cut_short(f"it has only {header['NAXIS2']:,} of its {tiles:,} tiles")
    ratio = BEST_RATIOS.get(header["ZCMPTYPE"], BEST_OTHER_RATIO)
    check_holds(shape[::-1], declared=math.prod(shape) * abs(header["ZBITPIX"]) / 8, stored=stored, ratio=ratio)


def _check_complete(units: "HDUList") -> None:
    """Refuse a file that ends before its headers say. `units` has compressed images as their tables."""
    for unit in list(units):
        place = unit.fileinfo()
        stream, start = place["file"], place["datLoc"]  # This stream has any gzip undone.
        stream.seek(start + unit.size - 1)
        if not stream.read(1):
            raise cut_short(f"it ends within the {unit.size:,} bytes that a header declares")
        if unit.header.get("ZIMAGE"):
            _check_tiles(unit.header, unit.size)
    stream.seek(start + place["datSpan"])
    if stream.read(4) == b"XTEN":
        raise cut_short("it ends within the header of an extension")


def _science_extensions(images: "list[ImageHDU]") -> "list[ImageHDU]":
    """The extensions that hold the picture itself."""
    words = [re.findall("[A-Z]+", image.name.upper()) for image in images]
    plain = [
        (image, name) for image, name in zip(images, words, strict=True) if not any(map(AUXILIARY.fullmatch, name))
    ]
    return [image for image, name in plain if "SCI" in name] or [image for image, _ in plain] or images


def _are_bands(images: "list[ImageHDU]") -> bool:
    """Whether the extensions are spectral bands.

    Those that share a name may be a camera's chips or exposures instead, unless their filters differ.
    """
    labels = [(image.name, image.header.get("FILTER"), image.header.get("BAND")) for image in images if image.name]
    return len(set(labels)) == len(labels)


def _values(image: "ImageHDU") -> tuple[np.ndarray, np.ndarray]:
    """The values after BSCALE and BZERO, and which are BLANK. astropy makes most of those NaN, but not all."""
    header = image.header
    blank = header.get("BLANK") if header["BITPIX"] > 0 else None
    scaled_blank = None if blank is None else blank * header.get("BSCALE", 1) + header.get("BZERO", 0)
    values = image.data.reshape([side for side in image.shape[:-2] if side > 1] + list(image.shape[-2:]))
    values = values[..., 0] if values.ndim > 2 and values.shape[-1] == 1 else values
    values = values.astype(values.dtype.newbyteorder("="))
    return values, np.zeros(values.shape, bool) if scaled_blank is None else values == scaled_blank


def _picture(units: "HDUList", path: Path, channel_axis: int | str | None) -> Picture:
    images = _science_extensions([unit for unit in units if unit.is_image and len(unit.shape) >= 2 and all(unit.shape)])
    if not images:
        raise InputError("it holds no image")
    alike = [image for image in images if image.shape == images[0].shape]
    if len(alike) < len(images):
        used = "the first is" if len(alike) == 1 else f"the {len(alike)} of the first's size are"
        warnings.warn(f"{path} holds images of different sizes; only {used} used.", stacklevel=2)
    check_size((len(alike), *images[0].shape))
    bands = len(alike) > 1 and _are_bands(alike) and channel_axis != "none"
    values, blanks = zip(*map(_values, alike), strict=True)
    pixels, missing = (np.stack(values), np.stack(blanks)) if len(alike) > 1 else (values[0], blanks[0])
    axes = named_axes("C" * bands + "YX".rjust(pixels.ndim - bands, "Q"), pixels.shape, channel_axis)
    picture = Picture(arrange(pixels, axes), missing=arrange(missing, axes) if missing.any() else None)
    return upright(picture, FIRST_ROW_AT_BOTTOM)


def read_fits(path: Path, channel_axis: int | str | None) -> Picture:
    try:
        from astropy.io import fits
    except ImportError:
        raise InputError("FITS needs astropy: pip install astropy") from None
    with fits.open(path, memmap=False, disable_image_compression=True) as units:
        _check_complete(units)
        if not any(unit.header.get("ZIMAGE") for unit in units):
            return _picture(units, path, channel_axis)
    with fits.open(path, memmap=False) as units:
        return _picture(units, path, channel_axis)
