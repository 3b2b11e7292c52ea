"""The images that a caller passes, in any of the accepted forms, as one lazy sequence."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np

from orbitpool.errors import InputError
from orbitpool.io.images import read_picture
from orbitpool.io.picture import Picture

Projection = Literal["max", "mean"]
KEPT_BYTES = 2**30  # Training reads each file twice; this much is kept in between.


class Images:
    """An array (image, height, width[, channel]), or a sequence of arrays, Pillow images or paths.

    Indexing gives (height, width, channel) in the image's own dtype.
    """

    def __init__(
        self,
        given: Any,
        *,
        channels: Sequence[int] | None = None,
        channel_axis: int | str | None = None,
        projection: Projection | None = None,
        keep: bool = False,
    ) -> None:
        if isinstance(given, str | os.PathLike):
            raise InputError(f"Expected a list of images, not the one path {given}. For a folder, see read_dataset.")
        self.items = np.asarray(given) if hasattr(given, "__array__") else list(given)
        if isinstance(self.items, np.ndarray) and self.items.dtype.kind not in "OU" and self.items.ndim not in (3, 4):
            raise InputError(
                f"Expected an array of (image, height, width[, channel]), not {self.items.shape}. "
                "Put a single image in a list; for flat rows, set image_shape."
            )
        if not len(self.items):
            raise InputError("No images were given.")
        self.channels, self.channel_axis, self.projection = channels, channel_axis, projection
        self._kept: dict[int, Picture] = {}
        self._room = KEPT_BYTES if keep else 0

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[index] for index in range(len(self)))

    def name(self, index: int) -> str:
        item = self.items[index]
        return os.fspath(item) if isinstance(item, str | os.PathLike) else f"image {index}"

    def picture(self, index: int) -> Picture:
        item = self.items[index]
        if not isinstance(item, str | os.PathLike):
            array = np.asarray(item.convert("RGB") if getattr(item, "mode", None) in ("P", "CMYK") else item)
            if array.ndim not in (2, 3) or not array.size or array.dtype.kind not in "biuf":
                raise InputError(
                    f"Image {index} must be numbers of (height, width[, channel]), not {array.dtype} {array.shape}."
                )
            return Picture(np.atleast_3d(array)[None])
        picture = self._kept.get(index) or read_picture(item, channel_axis=self.channel_axis)
        if index not in self._kept and picture.pixels.nbytes <= self._room:
            self._kept[index], self._room = picture, self._room - picture.pixels.nbytes
        return picture

    def slices(self, index: int, picture: Picture | None = None) -> np.ndarray:
        """(slice, height, width, channel), with only the chosen channels."""
        picture = picture or self.picture(index)
        if self.channels is None:
            return picture.visible()
        pixels = picture.colours()
        if not self.channels or not all(0 <= channel < pixels.shape[-1] for channel in self.channels):
            raise InputError(
                f"{self.name(index)} has channels 0 to {pixels.shape[-1] - 1}, so {list(self.channels)} can't be picked."
            )
        return pixels[..., list(self.channels)]

    def __getitem__(self, index: int) -> np.ndarray:
        stack = self.slices(index)
        if len(stack) == 1:
            return stack[0]
        if self.projection is None:
            raise InputError(
                f"{self.name(index)} is a stack of {len(stack)} slices. Choose how to flatten it: "
                "--projection max or --projection mean."
            )
        flat = stack.max(0) if self.projection == "max" else stack.mean(0)
        return (flat if stack.dtype.kind == "f" or flat.dtype == stack.dtype else flat.round()).astype(stack.dtype)
