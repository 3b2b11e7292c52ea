"""Filling in missing pixels with the median of their channel."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from orbitpool.errors import InputError

NO_DATA = np.float32(1e38)  # Geographic software marks missing pixels with the largest float32.
_SIGN = np.uint32(2**31)
_RADIX = 2**16  # Radix selection splits each 32-bit key into two digits of this base.

MaskedPixels = tuple[np.ndarray, np.ndarray]
"""(height, width, channel) pixels, and which of them are missing."""


def gaps(pixels: np.ndarray, declared: np.ndarray | None = None) -> np.ndarray:
    """Where pixels are NaN, infinite, or declared to be missing."""
    found = ~(np.abs(pixels) < NO_DATA) if pixels.dtype.kind == "f" else np.zeros(pixels.shape, bool)
    return found if declared is None else found | declared


def _value_for_empty_channel(channel: np.ndarray, name: str) -> float:
    """The fill value of a channel with no valid pixels.

    Black and 8-bit tiles from beyond the edge of a scene stay as they are. Any other is refused, since its values would
    upset the scaling.
    """
    if channel.dtype != np.uint8 and channel.any():
        raise InputError(f"{name} has a channel with nothing but NaN, infinity or its no-data value.")
    return float(channel.flat[0])


def medians(pixels: np.ndarray, missing: np.ndarray, name: str) -> np.ndarray:
    """Each channel's median over the pixels that aren't missing."""
    found = []
    for channel, absent in zip(np.moveaxis(pixels, -1, 0), np.moveaxis(missing, -1, 0), strict=True):
        known = channel[~absent].astype(np.float32)
        found.append(np.median(known) if known.size else _value_for_empty_channel(channel, name))
    return np.array(found, np.float32)


def _sort_keys(tiles: Iterable[MaskedPixels]) -> Iterator[tuple[int, np.ndarray]]:
    """For each tile and channel: the channel, and its known values as integers that sort as the values do."""
    for pixels, missing in tiles:
        for channel in range(pixels.shape[-1]):
            bits = pixels[..., channel][~missing[..., channel]].astype(np.float32).view(np.uint32)
            yield channel, np.where(bits & _SIGN, ~bits, bits | _SIGN)


def medians_of_tiles(tiles: Callable[[], Iterable[MaskedPixels]], name: str) -> np.ndarray:
    """The same medians for an image that is too large to hold.

    This is radix selection: one pass finds the upper 16 bits of the two middle values, and another the lower 16.
    """
    first, _ = next(iter(tiles()))
    counts = np.zeros((first.shape[-1], _RADIX), np.int64)
    for channel, keys in _sort_keys(tiles()):
        counts[channel] += np.bincount(keys // _RADIX, minlength=_RADIX)
    totals, running = counts.sum(1), counts.cumsum(1)
    ranks = np.stack([(totals - 1) // 2, totals // 2], axis=1)
    upper = (running[:, None] > ranks[..., None]).argmax(-1)
    ranks -= np.take_along_axis(running - counts, upper, axis=1)
    counts = np.zeros((*upper.shape, _RADIX), np.int64)
    for channel, keys in _sort_keys(tiles()):
        for side, digit in enumerate(upper[channel]):
            counts[channel, side] += np.bincount(keys[keys // _RADIX == digit] % _RADIX, minlength=_RADIX)
    keys = (upper * _RADIX + (counts.cumsum(-1) > ranks[..., None]).argmax(-1)).astype(np.uint32)
    found = np.where(keys & _SIGN, keys ^ _SIGN, ~keys).view(np.float32).mean(1)
    for channel in np.flatnonzero(totals == 0).tolist():
        found[channel] = _value_for_empty_channel(first[..., channel], name)
    return found


def replaced(pixels: np.ndarray, missing: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The pixels with each channel's value in place of its missing ones. The dtype, and so the bit depth, is kept."""
    return np.where(missing, (values if pixels.dtype.kind == "f" else values.round()).astype(pixels.dtype), pixels)


def filled(pixels: np.ndarray, name: str, declared: np.ndarray | None = None) -> np.ndarray:
    """The (height, width, channel) pixels, with missing ones replaced by their channel's median."""
    if declared is None and pixels.dtype.kind != "f":
        return pixels
    missing = gaps(pixels, declared)
    return replaced(pixels, missing, medians(pixels, missing, name)) if missing.any() else pixels
