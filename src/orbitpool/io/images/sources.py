"""The images that a caller passes, in any of the accepted forms, as one lazy sequence."""

import copy
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np

from orbitpool.errors import InputError
from orbitpool.io.images.in_memory import from_memory, items_of
from orbitpool.io.images.missing import filled
from orbitpool.io.images.picture import Picture
from orbitpool.io.images.reading import files_of, read_picture

T = TypeVar("T")
Projection = Literal["max", "mean"]
Place = tuple[int, int | None]  # The index of an input item, and of one of its slices or None for all.
ImageInput = object
"""Images in any form that `Images` takes."""
KEPT_BYTES = 2**29  # Training reads each file twice. Up to this many decoded bytes are cached in between.


class Images:
    """An array (image, height, width[, channel]), a sequence of arrays, Pillow images or paths, or a torch Dataset.

    Indexing gives (height, width, channel) in the image's own dtype. `grey` says that the images are for a model
    that takes one channel.
    """

    def __init__(
        self,
        given: ImageInput,
        *,
        channels: Sequence[int] | None = None,
        channel_axis: int | str | None = None,
        projection: Projection | None = None,
        keep: bool = False,
        grey: bool = False,
    ) -> None:
        if isinstance(given, str | os.PathLike):
            raise InputError(f"Expected a list of images, not the one path {given}. For a folder, see read_dataset.")
        self.items = items_of(given)
        if not len(self.items):
            raise InputError("No images were given.")
        self.channels, self.channel_axis, self.projection = channels, channel_axis, projection
        self.grey = grey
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
        part._room = 0  # It shares the cache, and must not spend the same budget again.
        part.places = [self.place(index) for index in indices]
        return part

    def each_slice(self) -> "Images":
        """A view of these images in which every slice of a stack is an image of its own."""
        split, places = copy.copy(self), list[Place]()
        for index in range(len(self)):
            item, count = self.place(index)[0], 1
            with suppress(InputError):  # It is raised again, in its turn, when the image is read.
                count = len(self.picture(index).pixels)
            places += [(item, number) for number in range(count)] if count > 1 else [self.place(index)]
        split.places = places
        return split

    def place(self, index: int) -> Place:
        return (index, None) if self.places is None else self.places[index]

    def origins(self) -> np.ndarray:
        """For each image, the number of the item that it came from."""
        return np.array([self.place(index)[0] for index in range(len(self))])

    def name(self, index: int) -> str:
        number, plane = self.place(index)
        item = self.items[number]
        name = os.fspath(item) if isinstance(item, str | os.PathLike) else f"image {number}"
        return name if plane is None else f"{name}[{plane}]"

    def files(self, index: int) -> list[Path]:
        """Every file that the image is read from; none for an image in memory."""
        item = self.items[self.place(index)[0]]
        return files_of(item) if isinstance(item, str | os.PathLike) else []

    def picture(self, index: int) -> Picture:
        number, plane = self.place(index)
        item = self.items[number]
        if not isinstance(item, str | os.PathLike):
            return from_memory(item, number, self.channel_axis)
        picture = (
            self._kept.get(number) or self._latest.get(number) or read_picture(item, channel_axis=self.channel_axis)
        )
        self._latest = {number: picture}
        if number not in self._kept and picture.pixels.nbytes <= self._room:
            self._kept[number], self._room = picture, self._room - picture.pixels.nbytes - 1000
        return picture if plane is None else picture.plane(plane)

    def slices(self, index: int) -> np.ndarray:
        """One item as (slice, height, width, channel), with only the chosen channels and no-data pixels filled in."""
        picture, name = self.picture(index), self.name(index)
        if self.grey and self.channels is None:
            picture.check_is_colour(name)
        pixels, missing = picture.shown(self.channels, name)
        if missing is None or not missing.any():
            return pixels
        return np.stack([filled(plane, name, declared) for plane, declared in zip(pixels, missing, strict=True)])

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
    """Yield the same items, prefetching the next one in a thread while the caller uses this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
