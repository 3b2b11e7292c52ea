"""From images as read to the tensors that a network takes."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice
from typing import Annotated

import numpy as np
import torch
from pydantic import BaseModel, Field
from torch import Tensor

from orbitpool.errors import InputError
from orbitpool.io.images.pixels import PixelFormat
from orbitpool.io.images.sources import Images
from orbitpool.io.spill import large_array
from orbitpool.runtime.devices import moved_if_small
from orbitpool.transforms.framing import rescale
from orbitpool.transforms.warps import Fill

MAX_FRAME = 8192  # The longest side, in pixels, that a frame may have.
Side = Annotated[int, Field(gt=0, le=MAX_FRAME)]
BATCH_VALUES = 2**19  # Images are batched up to this many values (pixels × channels).
FLOAT16_LIMIT = 6e4  # Values are clipped to this, so that they stay finite in float16.
TRAINING_BYTES = 2**30  # Framed training images beyond this go to a temporary file.


class Scaling(BaseModel, frozen=True):
    """Standardises each channel of (batch, channel, height, width) raw values."""

    mean: list[float]
    deviation: list[float]

    def __call__(self, images: Tensor) -> Tensor:
        mean, deviation = images.new_tensor([self.mean, self.deviation])[..., None, None]
        return (images - mean) / deviation


class Framing(Scaling, frozen=True):
    """Turns raw images into a network's input: it standardises them and fits each, uncropped, into a square."""

    size: Side
    span: Side
    """The length in pixels that an image's longer side is scaled to."""
    fill: Fill
    oblong: tuple[Side, Side] | None = None
    """The (height, width) of a rectangular frame to use in place of the square."""
    exact: bool = False
    """Whether a turned image must give exactly the turned frame, as a network that picks a pose needs."""

    def __call__(self, images: Tensor) -> Tensor:
        """(batch, channel, height, width) → (batch, channel, size, size)."""
        height, width = self.oblong or (self.span, self.span)
        scale = min(height / images.shape[-2], width / images.shape[-1])
        return rescale(super().__call__(images), self.oblong or self.size, scale, self.fill, exact=self.exact)


def raw_batches(
    images: Images, pixels: PixelFormat, indices: Iterable[int] | None = None, failed: dict[int, str] | None = None
) -> Iterator[Tensor]:
    """Yield unstandardised (batch, channel, height, width) batches of consecutive images that have the same size.

    If `failed` is given, an unusable image is skipped, and its error is stored there under its index.
    """

    def conformed() -> Iterator[np.ndarray]:
        for index in range(len(images)) if indices is None else indices:
            try:
                yield pixels.conform(images[index], images.name(index))
            except InputError as error:
                if failed is None:
                    raise
                failed[index] = str(error)

    arrays = conformed()
    for shape, alike in groupby(arrays, key=np.shape):
        while batch := list(islice(alike, max(1, BATCH_VALUES // math.prod(shape)))):
            planes = np.empty((len(batch), shape[2], *shape[:2]), np.float32)  # Arithmetic on whole planes vectorises.
            np.stack(batch, out=planes.transpose(0, 2, 3, 1))
            yield torch.from_numpy(planes)


def framed_images(images: Images, pixels: PixelFormat, framing: Framing) -> Tensor:
    """All the training images as the network takes them, in float16."""
    shape = len(images), pixels.channels, framing.size, framing.size
    result, done = torch.from_numpy(large_array(shape, np.float16, memory=TRAINING_BYTES)), 0
    for batch in raw_batches(images, pixels):
        result[done : done + len(batch)] = framing(batch).clamp(-FLOAT16_LIMIT, FLOAT16_LIMIT)
        done += len(batch)
    return result


def standardised_images(
    images: Images, pixels: PixelFormat, scaling: Scaling, shapes: np.ndarray, device: torch.device
) -> list[Tensor]:
    """The standardised images in float16, each as (channel, height, width) at its own size."""
    sizes = (shapes.prod(1) * pixels.channels).tolist()
    stored = moved_if_small(torch.from_numpy(large_array((sum(sizes),), np.float16, memory=TRAINING_BYTES)), device)
    results = [part.view(-1, *shape) for part, shape in zip(stored.split(sizes), shapes.tolist(), strict=True)]
    for result, raw in zip(results, chain.from_iterable(raw_batches(images, pixels)), strict=True):
        result.copy_(scaling(raw).clamp(-FLOAT16_LIMIT, FLOAT16_LIMIT))
    return results
