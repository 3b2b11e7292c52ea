"""TIFF files: which axes are channels and which are slices."""

import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from orbitpool.errors import InputError
from orbitpool.io.picture import Picture, check_size, upright
from orbitpool.io.pillow import read_pillow

MOST_CHANNELS = 16  # An unlabelled axis longer than this is taken for slices.


def named_axes(axes: str, shape: tuple[int, ...], channel_axis: int | str | None) -> str:
    """tifffile's axis letters, with C for the axis that holds channels where the file doesn't say.

    `channel_axis` is an axis of the array as stored, "none" for slices, or "never", which takes even a
    labelled channel axis for slices.
    """
    if axes[-1] == "Q" and shape[-1] == 1:  # Saved as image[..., None].
        return axes[:-1] + "C"
    if channel_axis == "never":
        return axes.replace("C", "Q")
    unlabelled = [k for k, axis in enumerate(axes) if axis in "QI" and shape[k] > 1]
    if set(axes) & set("CS") or len(axes) < 3 or channel_axis == "none":
        return axes
    if channel_axis is None and unlabelled and shape[-1] <= MOST_CHANNELS < min(shape[-3:-1]):
        channel_axis = -1  # Saved channels-last with no metadata: no image is this narrow.
    if channel_axis is not None:
        if not -len(axes) <= int(channel_axis) < len(axes):
            raise InputError(f"its shape {shape} has no axis {channel_axis}. Change --channel-axis")
        others, at = "YX".rjust(len(axes) - 1, "Z"), int(channel_axis) % len(axes)
        return others[:at] + "C" + others[at:]
    if any(shape[k] <= MOST_CHANNELS for k in unlabelled):
        likely = min(unlabelled[-1], len(shape) - 1, key=lambda axis: shape[axis])
        raise InputError(
            f"its shape is {shape}, and it doesn't say whether axis {likely} holds channels or "
            f"slices. Pass --channel-axis {likely} for channels, or --channel-axis none for slices"
        )
    return axes


def arrange(pixels: np.ndarray, axes: str) -> np.ndarray:
    """(slice, height, width, channel)"""
    channels = [k for k, axis in enumerate(axes) if axis in "CS"]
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
        kept = {key: described[key] for key in ("unit", "spacing", "finterval") if key in described}
        if "unit" in kept:  # A TIFF's description is ASCII; this is how ImageJ writes a µ.
            kept["unit"] = "".join(c if c.isascii() else f"\\u{ord(c):04X}" for c in str(kept["unit"]))
        return found | {"imagej": True, "metadata": kept}
    return found


def _time_and_depth(axes: str, shape: tuple[int, ...], *, any_order: bool) -> dict[str, int]:
    """Two axes that aren't named so, or in an order that ImageJ can't hold, are called T and Z all the same."""
    stacked = [(axis, length) for axis, length in zip(axes, shape, strict=True) if axis not in "YXCS"]
    letters = "".join(axis for axis, _ in stacked)
    if letters == "T" or (letters == "ZT" and any_order):
        return dict(stacked)
    return {"T": stacked[0][1], "Z": stacked[1][1]} if len(stacked) == 2 else {}


def read_tiff(path: Path, channel_axis: int | str | None) -> Picture:
    # _multifile=False: an OME file can name other files, and only the one given is to be read.
    with tifffile.TiffFile(path, _multifile=False) as file:
        series, *others = file.series
        page, shape = series.keyframe, series.shape
        jpeg = page.compression in (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG)  # Its decoder gives RGB.
        if page.photometric in (tifffile.PHOTOMETRIC.CIELAB, tifffile.PHOTOMETRIC.YCBCR) and not jpeg:
            return read_pillow(path)
        if others and file.is_shaped and all(other.shape == shape for other in others):  # Appended page by page.
            axes, shape, read = "I" + series.axes, (len(file.series), *shape), file.series
        else:
            axes, read = series.axes, [series]
            if others:
                warnings.warn(f"{path} holds {len(file.series)} separate images; only the first is used.", stacklevel=2)
        check_size(shape, math.prod(shape) // page.size)
        if (file.imagej_metadata or {}).get("images", 1) > math.prod(shape) * page.samplesperpixel // page.size:
            raise InputError("it is cut short, with fewer slices than it declares. Copy it again")
        axes = named_axes(axes, shape, channel_axis)
        pixels = arrange(np.stack([part.asarray() for part in read]).reshape(shape), axes)
        palette, tinted = None, False
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and pixels.shape[-1] == 1:
            levels = np.asarray(page.colormap).T
            palette = (levels >> (8 if levels.max() > 255 else 0)).astype(np.uint8)
            tinted = file.is_imagej and abs(np.diff(palette.astype(int), axis=0)).mean() < 8  # A smooth ramp.
        elif page.photometric == tifffile.PHOTOMETRIC.SEPARATED and pixels.shape[-1] == 4:
            white = np.iinfo(pixels.dtype).max
            pixels = ((white - pixels[..., :3]) * (1 - pixels[..., 3:] / white)).round().astype(pixels.dtype)
        elif page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and pixels.dtype == bool and not file.is_shaped:
            pixels = ~pixels
        alpha = pixels.shape[-1] in (2, 4) and page.extrasamples in ((1,), (2,))
        # tifffile marks the last of any four channels as alpha; it is one only if the file came from elsewhere.
        alpha = alpha and not (file.is_shaped or file.is_ome)
        pixels = upright(pixels, page.tags.valueof("Orientation", 1))
        stack = _time_and_depth(axes, shape, any_order=file.is_ome)
        return Picture(pixels, palette, alpha, calibration_of(file, page), bool(tinted), stack)
