"""One number for each pixel of a mask, whether that holds greys, palette indices or colours."""

from collections.abc import Sequence

import numpy as np

from orbitpool.errors import InputError
from orbitpool.io.images.picture import Picture
from orbitpool.io.masks.palettes import is_inverted_ramp

PACK = np.array([2**16, 2**8, 1])  # A dot product with this packs (red, green, blue) into one number.
Value = float | Sequence[int]


def pixel_values(picture: Picture, name: str, *, indices: bool) -> tuple[np.ndarray, bool]:
    """A mask as (slice, height, width) numbers, and whether those are packed colours."""
    pixels = picture.pixels if indices or is_inverted_ramp(picture.palette) else picture.colours()
    if picture.alpha:
        # An alpha of zeros over a drawing is unused; over one colour, it is an empty mask.
        unused = not pixels[..., -1].any() and (pixels != pixels[0, 0, 0]).any()
        clear, black = pixels[..., -1] == 0, (pixels[..., -1] > 127) & ~pixels[..., :-1].any(-1)
        if black.any() and clear.mean() > 0.5:
            raise InputError(
                f"The mask {name} has black on a transparent background, and both mean 0. Use another colour."
            )
        pixels = pixels[..., :-1] * (unused | (pixels[..., -1:] > 0))
    elif pixels.shape[-1] == 4 and (pixels[..., 3] == 255).all():
        pixels = pixels[..., :3]
    if pixels.shape[-1] == 1 or (pixels.shape[-1] == 3 and (pixels == pixels[..., :1]).all()):
        return pixels[..., 0], False
    if pixels.shape[-1] != 3 or pixels.max() > 255 or (pixels.dtype.kind == "f" and (pixels % 1).any()):
        raise InputError(
            f"The mask {name} has {pixels.shape[-1]} channels. A pixel needs one value or an 8-bit colour; or, in "
            "one-hot masks that all have the same channels, a 1 in at most one of them."
        )
    return pixels.astype(np.int32) @ PACK.astype(np.int32), True


def unpacked(values: np.ndarray) -> np.ndarray:
    """Packed colours as (..., RGB)."""
    return values[..., None] // PACK % 256


def brightness(values: np.ndarray, packed: bool) -> np.ndarray:
    return unpacked(values).max(-1) if packed else values


def is_binary(found: np.ndarray) -> bool:
    """Whether distinct values are black and the white of some depth, or one of those."""
    return found[found != 0].tolist() in ([], [1], [255], [65535])


def stored_value(value: Value | str, option: str, palette: np.ndarray | None, packed: bool) -> float:
    """The number that stands for an option's value in masks of this kind; -1 for a colour that they can't hold."""
    given = np.ravel(value)
    if len(given) not in (1, 3) or given.dtype.kind not in "biuf":
        raise InputError(f"The {option} value must be one number, or red, green and blue; not {value!r}.")
    if packed:
        return float(np.broadcast_to(given, 3) @ PACK)
    if len(given) == 3 and palette is not None:
        return float(next(iter(np.flatnonzero((palette == given).all(1))), -1))
    return float(given[0] if (given == given[0]).all() else -1)
