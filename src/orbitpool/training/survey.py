"""One look at the training images, and the framing that follows from it."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Annotated

import numpy as np
import torch
from pydantic import BaseModel, Field
from torch import Tensor

from orbitpool.errors import InputError
from orbitpool.io.pixels import PixelFormat
from orbitpool.io.sources import Images
from orbitpool.io.spill import large_array
from orbitpool.training.splits import fingerprint
from orbitpool.transforms.framing import rescale
from orbitpool.transforms.warps import Fill, border, positions

MAX_SIZE = 8192
Side = Annotated[int, Field(gt=0, le=MAX_SIZE)]
SAMPLE = 512  # Images that the statistics are taken from.
BATCH_VALUES = 2**19
TRAINING_BYTES = 2**30  # Framed training images beyond this go to a temporary file.


class Scaling(BaseModel, frozen=True):
    mean: list[float]
    deviation: list[float]

    def standardise(self, images: Tensor) -> Tensor:
        mean, deviation = images.new_tensor([self.mean, self.deviation])[..., None, None]
        return (images - mean) / deviation


class Framing(Scaling, frozen=True):
    """How raw images become a network's input: standardised, then whole inside a square."""

    size: Side
    span: Side
    """What an image's longer side is scaled to."""
    fill: Fill
    oblong: tuple[Side, Side] | None = None
    """A frame to use in place of the square."""

    def __call__(self, images: Tensor) -> Tensor:
        """(batch, channel, height, width) → (batch, channel, size, size)."""
        height, width = self.oblong or (self.span, self.span)
        scale = min(height / images.shape[-2], width / images.shape[-1])
        return rescale(self.standardise(images), self.oblong or self.size, scale, self.fill)


def tensors(
    images: Images, pixels: PixelFormat, indices: Iterable[int] | None = None, failed: dict[int, str] | None = None
) -> Iterator[Tensor]:
    """Batches of raw values, (batch, channel, height, width), of neighbours that have one size.

    Given `failed`, an unusable image is noted there and skipped.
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
            yield torch.from_numpy(np.stack(batch)).permute(0, 3, 1, 2)


def framed(images: Images, pixels: PixelFormat, framing: Framing) -> Tensor:
    shape = len(images), pixels.channels, framing.size, framing.size
    result, done = torch.from_numpy(large_array(shape, np.float16, memory=TRAINING_BYTES)), 0
    for batch in tensors(images, pixels):
        result[done : done + len(batch)] = framing(batch).clamp(-6e4, 6e4)
        done += len(batch)
    return result


@dataclass(frozen=True)
class Survey:
    pixels: PixelFormat
    shapes: np.ndarray
    """(image, 2): height and width."""
    fingerprints: np.ndarray
    """Equal for exact duplicates, turned or not."""
    mean: list[float]
    deviation: list[float]
    fill: Fill
    """"background" for objects on a plain ground, "reflect" for scenes and textures."""
    reach: float
    """How far nearly all objects extend from the centre, in half longer sides."""
    core: float
    """The same for the bulk of a typical object."""
    wander: float
    """The spread of the objects' centres, as a fraction of the side."""

    @property
    def side(self) -> int:
        """A longer side that few images exceed."""
        return int(np.quantile(self.shapes.max(1), 0.9))

    @property
    def common_shape(self) -> tuple[int, int] | None:
        return tuple(self.shapes[0].tolist()) if (self.shapes == self.shapes[0]).all() else None

    def framing(self, size: int, span: int) -> Framing:
        return Framing(size=size, span=span, fill=self.fill, mean=self.mean, deviation=self.deviation)


def _geometry(thumbnails: Tensor) -> tuple[float, float, float]:
    """Reach, core and wander, from how each pixel differs from its image's border."""
    side = thumbnails.shape[-1]
    ink = (thumbnails - border(thumbnails).median(-1).values[..., None, None]).abs().mean(1)
    ink = (ink - 0.05 * ink.amax((1, 2), keepdim=True)).clamp(min=0)
    if not len(ink := ink[ink.sum((1, 2)) > 0]):
        return 1.0, 1.0, 1.0
    ink /= ink.sum((1, 2), keepdim=True)
    x, y = positions(side, side, ink.dtype, ink.device)
    radii, order = (torch.hypot(x, y).flatten() * 2 / side).sort()
    inside = ink.flatten(1)[:, order].cumsum(1)
    reach, core = (radii[(inside < share).sum(1).clamp(max=len(radii) - 1)] for share in (0.995, 0.9))
    centres = torch.stack([(ink * x).sum((1, 2)), (ink * y).sum((1, 2))])
    return float(reach.quantile(0.9)), float(core.quantile(0.9)), float(centres.square().mean().sqrt()) / side


def survey(images: Images) -> Survey:
    """Read every image, so that a bad one is named before training starts."""
    shapes, prints = [], []

    def named() -> Iterator[tuple[str, np.ndarray]]:
        for index, image in images.read():
            shapes.append(image.shape[:2])
            prints.append(fingerprint(image))
            yield images.name(index), image

    pixels = PixelFormat.common_to(named())
    moments, flat, thumbnails = [], [], []
    for batch in tensors(images, pixels, range(0, len(images), -(-len(images) // SAMPLE))):
        moments.append(torch.stack(torch.var_mean(batch.double(), dim=(2, 3), correction=0), dim=1))
        edge = border(batch)
        noise = (edge - edge.median(-1, keepdim=True).values).abs().median(-1).values.mean(1)
        flat.append(noise <= 0.15 * moments[-1][:, 0].mean(1).sqrt())
        thumbnails.append(rescale(batch, 48, 48 / max(batch.shape[2:]), "background"))
    variances, means = torch.cat(moments).unbind(1)
    variance = variances.mean(0) + means.var(0, correction=0)
    if pixels.channels == 3 and pixels.depth == 8:  # Colours keep their balance; other channels have their own units.
        variance = variance.mean().expand(3)
    deviation = variance.sqrt().where(variance > 0, 1)
    plain = bool(torch.cat(flat).float().mean() > 0.6)
    geometry = _geometry(torch.cat(thumbnails) / deviation.float()[:, None, None]) if plain else (1.0, 1.0, 1.0)
    fill: Fill = "background" if plain else "reflect"
    return Survey(
        pixels, np.array(shapes), np.array(prints), means.mean(0).tolist(), deviation.tolist(), fill, *geometry
    )
