"""`Picture`, which every image reader returns, and the limits on an image's size."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from orbitpool.errors import InputError

MAX_VALUES = 2**31  # Pixels × channels × slices of one file.
MAX_SLICES = 100_000
HARMLESS_BYTES = 2**20  # A header that declares less than this is left for the decoder to check.
DEFLATE_RATIO = 1032  # The most bytes that one compressed byte can stand for: 258 bytes in 2 bits.
LZW_RATIO = 2731  # 4,096 bytes in a code of 12 bits.

Parts = Callable[[], Iterable[np.ndarray]]
"""Gives all of an image each time it is called: as one array, or tile by tile if it is too large to hold."""


@dataclass(frozen=True)
class Picture:
    """A file's pixels, with the metadata that says how to interpret them."""

    pixels: np.ndarray
    """(slice, height, width, channel), upright, in the file's own dtype."""
    palette: np.ndarray | None = None
    """(index, RGB) in 8 bits, if the pixels are indices."""
    alpha: bool = False
    """Whether the last channel is opacity."""
    calibration: dict[str, Any] = field(default_factory=dict)
    """The pixel size and georeference, as arguments for `tifffile.imwrite`."""
    tinted: bool = False
    """Whether the palette is only a viewer's look-up table over intensities."""
    stack: dict[str, int] = field(default_factory=dict)
    """The lengths of the time (T) and depth (Z) axes that make up the slices, if there are no others."""
    opacity: np.ndarray | None = None
    """(slice, height, width, 1) in 8 bits, where the file has transparency but no channel for it."""
    missing: np.ndarray | None = None
    """(slice, height, width, channel or 1): true where the file declares that it has no data."""
    opaque: float | None = None
    """The opacity of an opaque pixel, where the reader has found it. It is the dtype's white otherwise."""
    may_be_slices: bool = False
    """Whether the channels may really be slices that the file's writer tagged as colour."""
    may_be_colour: bool = False
    """The reverse: whether the slices are tagged as colour planes."""
    object_classes: tuple[str, ...] | None = None
    """For drawn outlines, whose pixels are the objects' numbers: the class of each, from number 1 on."""

    def mapped(self, function: Callable[[np.ndarray], np.ndarray]) -> "Picture":
        """A copy with `function`, such as a crop or a turn, applied to its pixels, opacity and missing pixels."""
        opacity, missing = (None if planes is None else function(planes) for planes in (self.opacity, self.missing))
        return replace(self, pixels=function(self.pixels), opacity=opacity, missing=missing)

    def plane(self, index: int) -> "Picture":
        return self.mapped(lambda planes: planes[index : index + 1])

    def colours(self) -> np.ndarray:
        """The pixels, with palette indices replaced by their colours."""
        return self.pixels if self.palette is None or self.tinted else self.palette[self.pixels[..., 0]]

    def visible(self) -> np.ndarray:
        """The colours, with anything transparent laid over white as a viewer would show it."""
        colours, opacity = np.split(self.pixels, [-1], axis=-1) if self.alpha else (self.colours(), self.opacity)
        if opacity is None:
            return colours
        white = self.opaque or white_of(opacity.dtype)
        unused = self.opaque is None and opacity.max() == 0  # Some programs write an unused alpha of zeros.
        if unused or opacity.min() == white:
            return colours
        blended = white + (colours.astype(np.float32) - white) * (opacity / np.float32(white))
        return (blended if colours.dtype.kind == "f" else blended.round()).astype(colours.dtype)

    def shown(self, channels: Sequence[int] | None, name: str) -> tuple[np.ndarray, np.ndarray | None]:
        """The pixels that a model gets (the chosen channels, or else the visible colours) and which are missing."""
        pixels = self.visible() if channels is None else self.colours()
        missing = None if self.missing is None else np.broadcast_to(self.missing[..., : pixels.shape[-1]], pixels.shape)
        if channels is None:
            return pixels, missing
        if not len(channels) or not all(0 <= channel < pixels.shape[-1] for channel in channels):
            raise InputError(f"{name} has channels 0 to {pixels.shape[-1] - 1}, not all of {list(channels)}.")
        return pixels[..., list(channels)], None if missing is None else missing[..., list(channels)]

    def check_is_colour(self, name: str) -> None:
        """Refuse planes that may be slices. Call it before converting to grey, which would blend them into one."""
        if self.may_be_slices:
            raise InputError(
                f"{name} holds {self.pixels.shape[-1]} planes that may be colours or slices, and the model takes "
                "grey images. Pass --channel-axis none for slices, or --channel-axis 0 for colours."
            )


def white_of(dtype: np.dtype) -> int:
    return np.iinfo(dtype).max if dtype.kind in "iu" else 1


def check_size(shape: tuple[int, ...], slices: int = 1) -> None:
    """Refuse an image that is too large, from its header and before any memory is allocated."""
    if math.prod(shape) > MAX_VALUES:
        raise InputError(f"it holds {' × '.join(map(str, shape))} values; the limit is {MAX_VALUES:,}. Split it")
    if slices > MAX_SLICES:
        raise InputError(f"it has {slices:,} pages; the limit is {MAX_SLICES:,}. Split it")


def cut_short(evidence: str) -> InputError:
    """The error to raise for a truncated or damaged file."""
    return InputError(f"it is cut short or damaged: {evidence}. Copy it again")


def check_holds(shape: Sequence[int], *, declared: float, stored: int, ratio: float) -> None:
    """Refuse a header that declares more bytes than those stored could give at their codec's best ratio."""
    if declared > max(stored * ratio, HARMLESS_BYTES):
        raise cut_short(f"it declares {' × '.join(map(str, shape))} values, but holds only {stored:,} bytes")


def flipped_axes(orientation: int) -> tuple[int, ...]:
    """The axes of (slice, height, width, channel) that an EXIF orientation reverses, after any transposition."""
    return {2: (2,), 3: (1, 2), 4: (1,), 6: (2,), 7: (1, 2), 8: (1,)}.get(orientation, ())


def is_transposed(orientation: int) -> bool:
    return orientation in (5, 6, 7, 8)


def upright(picture: Picture, orientation: int) -> Picture:
    """Undo an EXIF orientation."""
    if is_transposed(orientation):
        picture = picture.mapped(lambda planes: planes.swapaxes(1, 2))
    axes = flipped_axes(orientation)
    return picture.mapped(lambda planes: np.flip(planes, axes)) if axes else picture
