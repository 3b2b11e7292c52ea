"""What a reader finds in an image file, and the limits on it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from orbitpool.errors import InputError

MAX_VALUES = 2**31  # Pixels × channels × slices of one file.
MAX_SLICES = 100_000


@dataclass(frozen=True)
class Picture:
    pixels: np.ndarray
    """(slice, height, width, channel), upright, in the file's own dtype."""
    palette: np.ndarray | None = None
    """(index, RGB) in 8 bits, if the pixels are indices."""
    alpha: bool = False
    """Whether the last channel is opacity."""
    calibration: dict[str, Any] = field(default_factory=dict)
    """The pixel size, as arguments for `tifffile.imwrite`."""
    tinted: bool = False
    """Whether the palette is only a viewer's look-up table over intensities."""
    stack: dict[str, int] = field(default_factory=dict)
    """The lengths of the time (T) and depth (Z) axes that make up the slices, if there are no others."""
    opacity: np.ndarray | None = None
    """(slice, height, width, 1) in 8 bits, where the file has transparency but no channel for it."""

    def mapped(self, function: Callable[[np.ndarray], np.ndarray]) -> "Picture":
        """With its planes cut or turned."""
        opacity = None if self.opacity is None else function(self.opacity)
        return replace(self, pixels=function(self.pixels), opacity=opacity)

    def colours(self) -> np.ndarray:
        return self.pixels if self.palette is None or self.tinted else self.palette[self.pixels[..., 0]]

    def visible(self) -> np.ndarray:
        """The colours, with anything transparent laid over white as a viewer would show it."""
        colours, opacity = np.split(self.pixels, [-1], axis=-1) if self.alpha else (self.colours(), self.opacity)
        if opacity is None:
            return colours
        white = np.iinfo(opacity.dtype).max if opacity.dtype.kind in "iu" else 1
        if opacity.min() == white or opacity.max() == 0:  # Some programs write an unused alpha of zeros.
            return colours
        blended = white + (colours.astype(np.float32) - white) * (opacity / np.float32(white))
        return (blended if white == 1 else blended.round()).astype(colours.dtype)


def check_size(shape: tuple[int, ...], slices: int = 1) -> None:
    """Refuse from the header, before any memory is taken."""
    if math.prod(shape) > MAX_VALUES:
        raise InputError(f"it holds {' × '.join(map(str, shape))} values; the limit is {MAX_VALUES:,}. Split it")
    if slices > MAX_SLICES:
        raise InputError(f"it has {slices:,} pages; the limit is {MAX_SLICES:,}. Split it")


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Undo an EXIF orientation on (slice, height, width, channel)."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(1, 2)
    return np.flip(pixels, {2: (2,), 3: (1, 2), 4: (1,), 6: (2,), 7: (1, 2), 8: (1,)}.get(orientation, ()))
