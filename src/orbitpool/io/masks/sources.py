"""The masks that a caller passes, as one lazy sequence beside their images."""

import os
from typing import Any

import numpy as np

from orbitpool.errors import InputError
from orbitpool.io.images.picture import Picture
from orbitpool.io.images.sources import Images
from orbitpool.io.masks.one_hot import with_channels_last
from orbitpool.io.outlines.drawing import Drawing, is_drawing


class Masks(Images):
    """Masks in any form that images take, files of outlines, or `None` for an image that shows only background.

    The images give a missing mask its size, and tell the channels of a one-hot mask from the slices of a stack.
    """

    def __init__(self, given: Any, images: Images | None = None) -> None:
        self._stored = given if isinstance(given, Images) else Images(given, channel_axis="never", keep=True)
        super().__init__([self._stored.items[number] for number in self._stored.origins()])
        self._images = images
        self._last: tuple[int, Picture] | None = None

    def is_missing(self, index: int) -> bool:
        return self.items[self.place(index)[0]] is None

    def picture(self, index: int) -> Picture:
        number, plane = self.place(index)
        if self._last is None or self._last[0] != number:
            self._last = number, self._whole(number)
        picture = self._last[1]
        return picture if plane is None else picture.plane(plane)

    def _whole(self, number: int) -> Picture:
        item, images = self.items[number], self._images
        if item is None:
            shape = (1, 1, 1) if images is None else images.picture(number).pixels.shape[:3]
            return Picture(np.zeros((*shape, 1), bool))
        if images is None:
            return self._stored.picture(number)
        if is_drawing(item):
            drawing = item if isinstance(item, Drawing) else Drawing(os.fspath(item))
            return drawing.picture(images.picture(number), images.name(number))
        if getattr(item, "ndim", 0) == 3:
            array, size = np.asarray(item), images.picture(number).pixels.shape[1:3]
            channels_first = array.shape[:2] != size and array.shape[1:] == size
            picture = Picture(array[..., None] if channels_first else array[None])
        else:
            picture = self._stored.picture(number)
        if len(picture.pixels) == 1:
            return picture
        image = images.picture(number)
        picture, shape = with_channels_last(picture, image.pixels.shape[:3]), image.pixels.shape[:3]
        # tifffile saves three slices and three colour planes alike. Beside a single image, they are colours.
        if (
            picture.may_be_colour
            and picture.pixels.shape[1:] == (*shape[1:], 1)
            and shape[0] == 1
            and not image.may_be_slices
        ):
            return Picture(picture.pixels.swapaxes(0, 3))
        return picture


def mask_source(y: Any, images: Images | None = None) -> Masks:
    """The masks `y` of these images. Call it before `each_slice` or `part` is applied to the images."""
    if y is None:
        raise InputError("A segmenter needs masks.")
    masks = y if isinstance(y, Masks) else Masks(y, images)
    if images is not None and len(images) != len(masks):
        raise InputError(f"There are {len(images)} images but {len(masks)} masks.")
    return masks
