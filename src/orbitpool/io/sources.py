"""The images that a caller passes, in any of the accepted forms, as one lazy sequence."""

import copy
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Literal, TypeVar

import numpy as np
from PIL import Image

from orbitpool.errors import InputError
from orbitpool.io.images import read_picture
from orbitpool.io.picture import Picture
from orbitpool.io.pillow import from_pillow

T = TypeVar("T")
Projection = Literal["max", "mean"]
Place = tuple[int, int | None]  # An item, and one of its slices or all of it.
KEPT_BYTES = 2**29  # Training reads each file twice; this much is kept in between.


def _from_array(array: np.ndarray, number: int) -> Picture:
    if array.ndim not in (2, 3) or not array.size or array.dtype.kind not in "biuf":
        raise InputError(
            f"Image {number} must be numbers of (height, width[, channel]), not {array.dtype} {array.shape}."
        )
    if array.ndim == 3 and min(array.shape[1:]) > 16 and len(array) <= (16 if array.shape[1] == array.shape[2] else 4):
        raise InputError(f"Image {number} is {array.shape}, which looks channels-first. Move its channels last.")
    return Picture(np.atleast_3d(array)[None])


def _holds_images(shape: tuple[int, ...]) -> bool:
    one_in_colour = len(shape) == 3 and shape[2] <= 4 and min(shape[:2]) > 16
    return len(shape) in (3, 4) and not one_in_colour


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
        numbers = isinstance(self.items, np.ndarray) and self.items.dtype.kind not in "OU"
        if numbers and not _holds_images(np.shape(self.items)):
            raise InputError(
                f"Expected an array of (image, height, width[, channel]), not {np.shape(self.items)}. "
                "Put a single image in a list; for flat rows, set image_shape."
            )
        if not len(self.items):
            raise InputError("No images were given.")
        self.channels, self.channel_axis, self.projection = channels, channel_axis, projection
        self.places: list[Place] | None = None
        self._latest: dict[int, Picture] = {}
        self._kept: dict[int, Picture] = {}
        self._room = KEPT_BYTES if keep else 0

    def __len__(self) -> int:
        return len(self.items if self.places is None else self.places)

    def read(self) -> Iterator[tuple[int, np.ndarray]]:
        return ((index, self[index]) for index in range(len(self)))

    def part(self, indices: Sequence[int]) -> "Images":
        """Some of the images, under the same names."""
        part = copy.copy(self)
        part.places = [self._place(index) for index in indices]
        return part

    def each_slice(self) -> "Images":
        """The same with every slice of a stack as an image of its own."""
        split, places = copy.copy(self), list[Place]()
        for index in range(len(self)):
            item, count = self._place(index)[0], 1
            with suppress(InputError):  # It is raised again, in its turn, when the image is read.
                count = len(self.picture(index).pixels)
            places += [(item, number) for number in range(count)] if count > 1 else [self._place(index)]
        split.places = places
        return split

    def _place(self, index: int) -> Place:
        return (index, None) if self.places is None else self.places[index]

    def origins(self) -> np.ndarray:
        """For each image, the number of the item that it came from."""
        return np.array([self._place(index)[0] for index in range(len(self))])

    def name(self, index: int) -> str:
        number, plane = self._place(index)
        item = self.items[number]
        name = os.fspath(item) if isinstance(item, str | os.PathLike) else f"image {number}"
        return name if plane is None else f"{name}[{plane}]"

    def picture(self, index: int) -> Picture:
        number, plane = self._place(index)
        item = self.items[number]
        if not isinstance(item, str | os.PathLike):
            return from_pillow(item) if isinstance(item, Image.Image) else _from_array(np.asarray(item), number)
        picture = (
            self._kept.get(number) or self._latest.get(number) or read_picture(item, channel_axis=self.channel_axis)
        )
        self._latest = {number: picture}
        if number not in self._kept and picture.pixels.nbytes <= self._room:
            self._kept[number], self._room = picture, self._room - picture.pixels.nbytes - 1000
        return picture if plane is None else picture.mapped(lambda planes: planes[plane : plane + 1])

    def slices(self, index: int) -> np.ndarray:
        """(slice, height, width, channel), with only the chosen channels."""
        picture = self.picture(index)
        if self.channels is None:
            return picture.visible()
        pixels = picture.colours()
        if not self.channels or not all(0 <= channel < pixels.shape[-1] for channel in self.channels):
            raise InputError(
                f"{self.name(index)} has channels 0 to {pixels.shape[-1] - 1}, not all of {list(self.channels)}."
            )
        return pixels[..., list(self.channels)]

    def __getitem__(self, index: int) -> np.ndarray:
        stack = self.slices(index)
        if len(stack) == 1:
            return stack[0]
        if self.projection is None:
            raise InputError(
                f"{self.name(index)} is a stack of {len(stack)} slices. Choose --projection max or --projection mean "
                "to flatten it, or --each-slice for one answer a slice."
            )
        flat = stack.max(0) if self.projection == "max" else stack.mean(0)
        return (flat if stack.dtype.kind == "f" or flat.dtype == stack.dtype else flat.round()).astype(stack.dtype)


def one_ahead(items: Iterator[T]) -> Iterator[T]:
    """The same items, with the next one made in a thread while the caller uses this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
