"""Writing masks and probability maps."""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image

from orbitpool.io.atomic import replacing
from orbitpool.io.images import FITS, TIFF
from orbitpool.io.masks import MaskStyle
from orbitpool.io.picture import Picture


def fits_png(style: MaskStyle) -> bool:
    return all(value.is_integer() and 0 <= value < (2**24 if style.colour else 2**16) for value in style.values)


def mask_name(image: Path, style: MaskStyle) -> Path:
    """The image's name, with the suffix of a format that can hold its mask."""
    suffix = image.suffix.lower()
    if suffix in (".tif", ".tiff", ".zarr"):
        return image
    return image.with_suffix(".png" if suffix not in TIFF | FITS | {".gif"} and fits_png(style) else ".tif")


def stored(values: np.ndarray) -> np.ndarray:
    """Whole numbers in the smallest type that every viewer opens; others as they are."""
    if values.dtype in (np.uint8, np.uint16, bool) or values.min() < 0 or values.max() >= 2**16 or (values % 1).any():
        return values
    return values.astype(np.uint8 if values.max() < 256 else np.uint16)


def tiff_options(calibration: dict[str, Any], axes: str, dtype: np.dtype) -> dict[str, Any]:
    """Arguments for `tifffile.imwrite` that keep the pixel size and name the axes."""
    options = calibration | {"metadata": calibration.get("metadata", {}) | {"axes": axes}}
    if dtype not in (np.uint8, np.uint16, np.float32):
        options.pop("imagej", None)
    return options | {"compression": "zlib"}


def _write_tiff(path: Path, planes: np.ndarray, axes: str, source: Picture, **options: Any) -> None:
    """Write (slice, ...) with the source's pixel size, and its time and depth axes."""
    stack = (source.stack or {"Z": len(planes)}) if len(planes) > 1 else {}
    plain = {"imagej": "C" in axes and not source.calibration.get("ome")}  # ImageJ's form is what names channels.
    options = tiff_options(plain | source.calibration, "".join(stack) + axes, planes.dtype) | options
    with replacing(path) as partial:
        tifffile.imwrite(partial, planes.reshape(*stack.values(), *planes.shape[1:]), **options)


def write_mask(path: Path, labels: np.ndarray, style: MaskStyle, source: Picture) -> None:
    """Write (slice, height, width) class numbers in the training masks' values, as PNG or TIFF by the suffix."""
    indexed = style.palette and style.threshold is None
    values, palette = stored(style.classes)[labels], np.array(style.palette or [], np.uint16).reshape(-1, 3)
    if path.suffix == ".png":
        image = Image.fromarray(values[0])
        if indexed:
            image.putpalette(palette.ravel().tolist())
        with replacing(path) as partial:
            image.save(partial, compress_level=3)
    elif indexed:
        colormap = 257 * np.pad(palette, ((0, max(0, 256 - len(palette))), (0, 0))).T
        _write_tiff(path, values, "YX", source, photometric="palette", colormap=colormap)
    elif style.colour:
        _write_tiff(path, values, "YXS", source, photometric="rgb")
    else:
        _write_tiff(
            path, values.astype(np.uint8) if values.dtype == bool else values, "YX", source, photometric="minisblack"
        )


def write_probabilities(path: Path, probabilities: np.ndarray, source: Picture) -> None:
    """Write (slice, height, width, class) as a float32 TIFF with one channel a class."""
    _write_tiff(path, np.moveaxis(probabilities, -1, 1), "CYX", source, photometric="minisblack")
