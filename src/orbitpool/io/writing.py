"""Writing masks and probability maps."""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image

from orbitpool.io.atomic import replacing
from orbitpool.io.masks import MaskStyle


def fits_png(style: MaskStyle) -> bool:
    return all(value.is_integer() and 0 <= value < (2**24 if style.colour else 2**16) for value in style.values)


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


def write_mask(path: Path, labels: np.ndarray, style: MaskStyle, calibration: dict[str, Any]) -> None:
    """Write (slice, height, width) class numbers in the training masks' values, as PNG or TIFF by the suffix."""
    values = stored(style.classes)[labels]
    with replacing(path) as partial:
        if path.suffix == ".png":
            image = Image.fromarray(values[0])
            if style.palette:
                image.putpalette([level for colour in style.palette for level in colour])
            image.save(partial, compress_level=3)
            return
        values = values.astype(np.uint8) if values.dtype == bool else values
        axes = "Z" * (len(values) > 1) + "YX" + "S" * style.colour
        options: dict[str, Any] = tiff_options(calibration, axes, values.dtype) | {
            "photometric": "rgb" if style.colour else "minisblack"
        }
        if style.palette:
            colours = np.pad(np.array(style.palette, np.uint16), ((0, 256 - len(style.palette)), (0, 0)))
            options |= {"photometric": "palette", "colormap": 257 * colours.T}
        tifffile.imwrite(partial, values if len(values) > 1 else values[0], **options)


def write_probabilities(path: Path, probabilities: np.ndarray, calibration: dict[str, Any]) -> None:
    """Write (slice, height, width, class) as a float32 TIFF with one channel a class."""
    planes = np.moveaxis(probabilities, -1, 1)
    options = tiff_options(
        {"imagej": not calibration.get("ome")} | calibration, "ZCYX"[len(planes) == 1 :], planes.dtype
    )
    with replacing(path) as partial:
        tifffile.imwrite(partial, planes if len(planes) > 1 else planes[0], photometric="minisblack", **options)
