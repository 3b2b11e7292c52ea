"""Writing masks and probability maps."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image

from orbitpool.io.atomic import replacing
from orbitpool.io.images.geojp2 import embedded_geotiff
from orbitpool.io.images.picture import Picture
from orbitpool.io.images.reading import TIFF, image_stem, is_fits
from orbitpool.io.masks.style import MaskStyle

SHORT_NUMBERS = MaskStyle(values=[0, 2**16 - 1], dtype="<u2")
LONG_NUMBERS = MaskStyle(values=[0, 2**31 - 1], dtype="<i4")
"""The two ways in which label images are stored."""


def fits_png(style: MaskStyle) -> bool:
    return all(value.is_integer() and 0 <= value < (2**24 if style.colour else 2**16) for value in style.values)


def mask_name(image: Path, style: MaskStyle) -> Path:
    """The image's name, with the suffix of a format that can hold its mask."""
    suffix = image.suffix.lower()
    if suffix in (".tif", ".tiff", ".zarr"):
        return image
    may_be_stack = suffix in TIFF or suffix in (".gif", ".ome") or is_fits(image)
    georeferenced = suffix in (".jp2", ".jpx", ".jpf") and image.is_file() and embedded_geotiff(image) is not None
    needs_tiff = may_be_stack or georeferenced or not fits_png(style)
    return image.with_name(image_stem(image) + (".tif" if needs_tiff else ".png"))


def stored(values: np.ndarray) -> np.ndarray:
    """Whole numbers in the smallest type that every viewer opens; others as they are."""
    if values.dtype in (np.uint8, np.uint16, bool) or (values % 1).any():
        return values
    low, high = float(values.min()), float(values.max())
    if low >= 0 and high < 2**16:
        return values.astype(np.uint8 if high < 256 else np.uint16)
    too_wide = values.dtype.kind in "iu" and values.itemsize == 8  # Neither ImageJ nor OME has 64-bit integers.
    return values.astype(np.int32) if too_wide and max(-low, high) < 2**31 else values


def stored_classes(style: MaskStyle) -> np.ndarray:
    """Each class's value in a TIFF or an OME-Zarr."""
    values = stored(style.classes)
    return values.astype(np.uint8) if values.dtype == bool else values


def _palette(style: MaskStyle) -> np.ndarray | None:
    return np.array(style.palette, np.uint16) if style.palette and style.threshold is None else None


def _write_tiff(
    path: Path,
    data: np.ndarray | Iterator[np.ndarray],
    sizes: dict[str, int],
    dtype: np.dtype,
    options: dict[str, Any],
) -> None:
    """Write an array, or its tiles. `sizes` has each axis's letter and length, and `options` are tifffile's."""
    options, shape = {"ome": False, "compression": "zlib", **options}, tuple(sizes.values())
    metadata = options.pop("metadata", {}) | {"axes": "".join(sizes)}
    if options.pop("imagej", False):  # tifffile's own ImageJ mode refuses tiles and some dtypes.
        colour = options["photometric"] == "rgb"
        options["description"], metadata = tifffile.imagej_description(shape, rgb=colour, **metadata), None
    if isinstance(data, np.ndarray):
        data = data.reshape(shape)
    large = math.prod(shape) * dtype.itemsize > 2**31
    with replacing(path) as partial:
        tifffile.imwrite(partial, data, shape=shape, dtype=dtype, metadata=metadata, bigtiff=large, **options)


def _stack_sizes(slices: int, stack: dict[str, int]) -> dict[str, int]:
    return (stack or {"Z": slices}) if slices > 1 else {}


def write_tiff_mask(
    path: Path,
    values: np.ndarray | Iterator[np.ndarray],
    shape: tuple[int, ...],
    style: MaskStyle,
    stack: dict[str, int],
    options: dict[str, Any],
) -> None:
    """Write a mask of (slice, height, width) pixels, or its tiles, in the values of `stored_classes`."""
    sizes = _stack_sizes(shape[0], stack) | {"Y": shape[1], "X": shape[2]}
    colours: dict[str, Any] = {"photometric": "minisblack"}
    if (palette := _palette(style)) is not None:
        colormap = 257 * np.pad(palette, ((0, max(0, 256 - len(palette))), (0, 0))).T
        colours = {"photometric": "palette", "colormap": colormap}
    elif style.colour:
        sizes, colours = sizes | {"S": 3}, {"photometric": "rgb"}
    _write_tiff(path, values, sizes, stored_classes(style).dtype, options | colours)


def write_mask(path: Path, labels: np.ndarray, style: MaskStyle, source: Picture) -> None:
    """Write (slice, height, width) class numbers in the training masks' values, as PNG or TIFF by the suffix."""
    if path.suffix != ".png":
        write_tiff_mask(path, stored_classes(style)[labels], labels.shape, style, source.stack, source.calibration)
        return
    image = Image.fromarray(stored(style.classes)[labels[0]])
    if (palette := _palette(style)) is not None:
        image.putpalette(palette.ravel().tolist())
    with replacing(path) as partial:
        image.save(partial, compress_level=3)


def write_label_image(path: Path, labels: np.ndarray, source: Picture) -> None:
    """Write (slice, height, width) numbers of objects: in 16 bits, or in a TIFF in 32 where they need that."""
    style = SHORT_NUMBERS if labels.max() < 2**16 else LONG_NUMBERS
    if path.suffix != ".png":
        write_tiff_mask(path, labels.astype(style.dtype), labels.shape, style, source.stack, source.calibration)
        return
    with replacing(path) as partial:
        Image.fromarray(labels[0].astype(np.uint16)).save(partial, compress_level=3)


def write_probabilities(path: Path, probabilities: np.ndarray, source: Picture) -> None:
    """Write (slice, height, width, class) as a float32 TIFF with one channel a class."""
    slices, height, width, classes = probabilities.shape
    options = source.calibration | {"photometric": "minisblack"}
    if "extratags" in options:  # GDAL takes the samples of one page for bands, and ignores further pages.
        axis, options = "S", options | {"planarconfig": "separate", "imagej": False}
    else:  # Without OME's XML, ImageJ's description is what names channels.
        axis, options = "C", options | {"imagej": not options.get("ome")}
    sizes = _stack_sizes(slices, source.stack) | {axis: classes, "Y": height, "X": width}
    _write_tiff(path, np.moveaxis(probabilities, -1, 1), sizes, probabilities.dtype, options)
