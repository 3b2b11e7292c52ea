"""TIFF files: which axes are channels and which are slices."""

import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from orbitpool.errors import InputError
from orbitpool.io.picture import Picture, check_size, upright

MOST_CHANNELS = 16  # An unlabelled axis longer than this is taken for slices.


def arrange(pixels: np.ndarray, axes: str, channel_axis: int | str | None) -> np.ndarray:
    """(slice, height, width, channel) from an array with tifffile's axis letters.

    `channel_axis` overrides the letters: an axis of the array as stored, or "none" for grey slices.
    """
    if channel_axis == "none":
        channels = [k for k, axis in enumerate(axes) if axis == "S"]
    elif channel_axis is not None and pixels.ndim > 2:
        if not -pixels.ndim <= int(channel_axis) < pixels.ndim:
            raise InputError(f"its shape {pixels.shape} has no axis {channel_axis}. Change --channel-axis")
        channels = [int(channel_axis) % pixels.ndim]
    else:
        channels = [k for k, axis in enumerate(axes) if axis in "CS"]
        unlabelled = [k for k, axis in enumerate(axes) if axis in "QI"]
        if not channels and unlabelled and pixels.shape[-1] <= MOST_CHANNELS < min(pixels.shape[-3:-1]):
            channels = [pixels.ndim - 1]  # Saved channels-last with no metadata: no image is this narrow.
        elif not channels and any(pixels.shape[k] <= MOST_CHANNELS for k in unlabelled):
            raise InputError(
                f"its shape is {pixels.shape}, and it doesn't say whether axis {unlabelled[-1]} holds channels or "
                f"slices. Pass --channel-axis {unlabelled[-1]} for channels, or --channel-axis none for slices"
            )
    pixels = np.moveaxis(pixels, channels, range(-len(channels), 0))
    split = pixels.ndim - len(channels)
    return pixels.reshape(-1, *pixels.shape[split - 2 : split], math.prod(pixels.shape[split:]))


def calibration_of(file: tifffile.TiffFile, page: Any) -> dict[str, Any]:
    found: dict[str, Any] = {"resolution": page.resolution, "resolutionunit": page.resolutionunit}
    if file.is_ome:
        images = tifffile.xml2dict(file.ome_metadata or "")["OME"]["Image"]
        sizes = (images[0] if isinstance(images, list) else images)["Pixels"]
        return found | {"ome": True, "metadata": {k: v for k, v in sizes.items() if k.startswith("PhysicalSize")}}
    if described := file.imagej_metadata:
        return found | {"imagej": True, "metadata": {k: described[k] for k in ("unit", "spacing") if k in described}}
    return found


def read_tiff(path: Path, channel_axis: int | str | None) -> Picture:
    # _multifile=False: an OME file can name other files, and only the one given is to be read.
    with tifffile.TiffFile(path, _multifile=False) as file:
        series, *others = file.series
        page, shape = series.keyframe, series.shape
        if others and file.is_shaped and all(other.shape == shape for other in others):  # Appended page by page.
            axes, shape, read = "I" + series.axes, (len(file.series), *shape), file.series
        else:
            axes, read = series.axes, [series]
            if others:
                warnings.warn(f"{path} holds {len(file.series)} separate images; only the first is used.", stacklevel=2)
        check_size(shape, math.prod(shape) // page.size)
        pixels = arrange(np.stack([part.asarray() for part in read]).reshape(shape), axes, channel_axis)
        palette = None
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and pixels.shape[-1] == 1:
            levels = np.asarray(page.colormap).T
            palette = (levels >> (8 if levels.max() > 255 else 0)).astype(np.uint8)
        elif page.photometric == tifffile.PHOTOMETRIC.SEPARATED and pixels.shape[-1] == 4:
            white = np.iinfo(pixels.dtype).max
            pixels = ((white - pixels[..., :3]) * (1 - pixels[..., 3:] / white)).round().astype(pixels.dtype)
        elif page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and pixels.dtype == bool and not file.is_shaped:
            pixels = ~pixels
        alpha = pixels.shape[-1] in (2, 4) and page.extrasamples in ((1,), (2,))
        # tifffile marks the last of any four channels as alpha; it is one only if the file came from elsewhere.
        alpha = alpha and not (file.is_shaped or file.is_ome)
        return Picture(upright(pixels, page.tags.valueof("Orientation", 1)), palette, alpha, calibration_of(file, page))
