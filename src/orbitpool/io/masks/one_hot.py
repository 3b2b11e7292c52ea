"""One-hot masks, which have a channel for each class."""

from typing import Self

import numpy as np
from pydantic import BaseModel

from orbitpool.errors import InputError
from orbitpool.io.images.picture import Picture
from orbitpool.io.masks.checks import MAX_CLASSES


def _is_one_hot(pixels: np.ndarray) -> bool:
    """Whether the last axis holds zeros and one other value, with that value in at most one channel of a pixel."""
    if not 2 <= pixels.shape[-1] <= MAX_CLASSES:
        return False
    lit = pixels != 0
    return bool((pixels[lit] == pixels.max()).all() and lit.sum(-1, dtype=np.uint8).max() <= 1)


def with_channels_last(mask: Picture, shape: tuple[int, ...]) -> Picture:
    """A one-hot mask whose channels were read as slices, arranged to fit its image's (slice, height, width).

    Any other mask is returned as it is.
    """
    pixels, (slices, height, width) = mask.pixels, shape
    if pixels.shape[:3] == shape or pixels.shape[3] > 1:
        return mask
    layouts = []
    if pixels.shape[1:3] == (height, width) and len(pixels) % slices == 0:
        layouts += [np.moveaxis(pixels.reshape(slices, -1, height, width), 1, -1)]
        layouts += [np.moveaxis(pixels.reshape(-1, slices, height, width), 0, -1)]
        if next(iter(mask.stack.values()), slices) != slices:  # The file's first axis isn't that of the slices.
            layouts.reverse()
    if pixels.shape[:2] == (slices * height, width):  # A TIFF saved channels-last has one page for each row.
        layouts += [pixels.reshape(slices, height, width, -1)]
    return next((Picture(layout) for layout in layouts if _is_one_hot(layout)), mask)


class OneHot(BaseModel, frozen=True):
    """How the channels of one-hot masks are numbered as classes."""

    channels: int
    first: int
    """The first channel's number: 1 where some pixels are in no channel, since those are class 0."""

    @classmethod
    def common_to(cls, masks: list[Picture]) -> Self | None:
        """The masks' shared layout, or None unless all are one-hot. Pure red, green and blue count as colours."""
        channels = masks[0].pixels.shape[-1]
        if any(mask.pixels.shape[-1] != channels or (channels == 3 and mask.pixels.max() > 1) for mask in masks):
            return None
        if not all(_is_one_hot(mask.pixels) for mask in masks) or not any(mask.pixels.any() for mask in masks):
            return None
        complete = all(mask.pixels.any(-1).all() for mask in masks)
        if not complete and any(mask.alpha for mask in masks):  # This is a drawing on a transparent background.
            return None
        return cls(channels=channels, first=int(not complete))

    def numbered(self, mask: Picture, name: str) -> Picture:
        """The mask with one class number a pixel. One that has a single channel, as predictions do, is unchanged."""
        pixels = mask.pixels
        if pixels.shape[-1] == 1:
            return mask
        if pixels.shape[-1] != self.channels or not _is_one_hot(pixels):
            raise InputError(f"The mask {name} isn't one-hot in {self.channels} channels, as the training masks are.")
        covered = pixels.any(-1)
        if self.first == 0 and not covered.all():
            raise InputError(f"The mask {name} has pixels that are in no channel, which the training masks don't.")
        return Picture(((pixels.argmax(-1) + self.first) * covered).astype(np.uint8)[..., None])
