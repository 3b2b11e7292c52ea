"""Which axes of a stored array are channels and which are slices.

Axes have tifffile's letters: Y and X, C or S for channels, T for time, Z for depth, and Q or I for an unlabelled axis.
"""

import math

import numpy as np

from orbitpool.errors import InputError

MOST_CHANNELS = 16  # An unlabelled axis longer than this is taken for slices.


def _with_plane(axes: str) -> str:
    """The axes with the image plane's two labelled Y then X. Viewers show the earlier as rows, whatever its name."""
    plane = [k for k, axis in enumerate(axes) if axis in "YX"]
    if len(plane) != 2:
        plane = [k for k, axis in enumerate(axes) if axis not in "CS"][-2:]
    if len(plane) != 2:
        raise InputError("it holds one row of values, not an image")
    letters = dict(zip(plane, "YX", strict=True))
    return "".join(letters.get(k, "Q" if axis in "YX" else axis) for k, axis in enumerate(axes))


def named_axes(axes: str, shape: tuple[int, ...], channel_axis: int | str | None, *, bands: bool = False) -> str:
    """The axes, with C for the one that holds channels where the file doesn't say.

    `channel_axis` is an axis of the array as stored, "none" for slices, or "never", which takes even a
    labelled channel axis for slices unless it is the last. `bands` says that this kind of file stacks channels
    rather than slices.
    """
    axes = _with_plane(axes)
    if axes[-1] == "Q" and shape[-1] == 1:  # Saved as image[..., None].
        return axes[:-1] + "C"
    if set(axes) & set("CS") or len(axes) < 3 or channel_axis == "none":
        return axes[:-1].replace("C", "Q") + axes[-1] if channel_axis == "never" else axes
    unlabelled = [k for k, axis in enumerate(axes) if axis in "QI" and shape[k] > 1]
    if channel_axis in (None, "never") and unlabelled and shape[-1] <= MOST_CHANNELS < min(shape[-3:-1]):
        channel_axis = -1  # Saved channels-last with no metadata: no image is this narrow.
    if channel_axis == "never":
        return axes
    if channel_axis is None and bands and len(unlabelled) == 1:
        channel_axis = min(unlabelled[0], len(shape) - 1, key=lambda axis: shape[axis])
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
    """Rearrange a stored array with these axes as (slice, height, width, channel)."""
    plane = [axes.index("Y"), axes.index("X")]
    channels = [k for k, axis in enumerate(axes) if axis in "CS"]
    pixels = np.moveaxis(pixels, plane + channels, range(-2 - len(channels), 0))
    split = pixels.ndim - len(channels)
    return pixels.reshape(-1, *pixels.shape[split - 2 : split], math.prod(pixels.shape[split:]))


def slice_axes(axes: str, shape: tuple[int, ...]) -> list[tuple[str, int]]:
    """The letter and length of each axis that goes into the slices."""
    return [(axis, length) for axis, length in zip(axes, shape, strict=True) if axis not in "YXCS"]


def window_index(axes: str, shape: tuple[int, ...], plane: int, rows: slice, columns: slice) -> tuple[slice, ...]:
    """The index into a stored array of all channels in a window of one slice. It keeps every axis."""
    places = iter(np.unravel_index(plane, [length for _, length in slice_axes(axes, shape)] or [1]))
    spans = {"Y": rows, "X": columns, "C": slice(None), "S": slice(None)}
    return tuple(spans[axis] if axis in spans else slice(at := int(next(places)), at + 1) for axis in axes)


def time_and_depth(axes: str, shape: tuple[int, ...], *, any_order: bool) -> dict[str, int]:
    """The lengths of a stack's time (T) and depth (Z) axes, for writing it again.

    Two slice axes are called T and Z even if they have other names, or are in an order that ImageJ can't hold.
    """
    stacked = slice_axes(axes, shape)
    letters = "".join(axis for axis, _ in stacked)
    if letters == "T" or (letters == "ZT" and any_order):
        return dict(stacked)
    return {"T": stacked[0][1], "Z": stacked[1][1]} if len(stacked) == 2 else {}
