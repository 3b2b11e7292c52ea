"""Statistics of the training images, from one pass over them."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from orbitpool.data.duplicates import DuplicateFinder
from orbitpool.data.preprocessing import Framing, raw_batches
from orbitpool.io.digests import digest_of
from orbitpool.io.images.pixels import PixelFormat
from orbitpool.io.images.sources import Images
from orbitpool.runtime.progress import progress
from orbitpool.transforms.framing import rescale
from orbitpool.transforms.warps import Fill, border, positions

SAMPLE_IMAGES = 512  # The statistics are taken from at most this many evenly spaced images.


@dataclass(frozen=True)
class DatasetStatistics:
    """What training needs to know about the images: their format, sizes, intensities and geometry."""

    pixels: PixelFormat
    shapes: np.ndarray
    """Each image's height and width, as (image, 2)."""
    duplicates: DuplicateFinder
    digest: str
    """A digest of all the pixels, by which checkpoints recognise their training images."""
    mean: list[float]
    deviation: list[float]
    fill: Fill
    """How to pad: "background" for objects on a plain background, "reflect" for scenes and textures."""
    object_radius: float
    """How far nearly all objects extend from the centre, as a fraction of half the image's longer side."""
    core_radius: float
    """The same radius for the central 90% of an object's mass."""
    centre_spread: float
    """The spread of the objects' centres, as a fraction of the side."""

    @property
    def side(self) -> int:
        """The 90th percentile of the images' longer sides."""
        return int(np.quantile(self.shapes.max(1), 0.9))

    @property
    def common_shape(self) -> tuple[int, int] | None:
        return tuple(self.shapes[0].tolist()) if (self.shapes == self.shapes[0]).all() else None

    def framing(self, size: int, span: int) -> Framing:
        return Framing(size=size, span=span, fill=self.fill, mean=self.mean, deviation=self.deviation)


def _geometry(thumbnails: Tensor) -> tuple[float, float, float]:
    """The object radius, core radius and centre spread. A pixel's mass is its difference from its image's border."""
    side = thumbnails.shape[-1]
    mass = (thumbnails - border(thumbnails).median(-1).values[..., None, None]).abs().mean(1)
    mass = (mass - 0.05 * mass.amax((1, 2), keepdim=True)).clamp(min=0)
    if not len(mass := mass[mass.sum((1, 2)) > 0]):
        return 1.0, 1.0, 1.0
    mass /= mass.sum((1, 2), keepdim=True)
    x, y = positions(side, side, mass.dtype, mass.device)
    radii, order = (torch.hypot(x, y).flatten() * 2 / side).sort()
    inside = mass.flatten(1)[:, order].cumsum(1)
    whole, core = (radii[(inside < share).sum(1).clamp(max=len(radii) - 1)] for share in (0.995, 0.9))
    centres = torch.stack([(mass * x).sum((1, 2)), (mass * y).sum((1, 2))])
    return float(whole.quantile(0.9)), float(core.quantile(0.9)), float(centres.square().mean().sqrt()) / side


def measure_dataset(images: Images) -> DatasetStatistics:
    """Read every image, so that a bad one is named before training starts."""
    shapes, duplicates, digest = list[tuple[int, ...]](), DuplicateFinder(), hashlib.sha256()

    def named() -> Iterator[tuple[str, np.ndarray]]:
        for index, image in images.read():
            advance(1)
            shapes.append(image.shape[:2])
            duplicates.add(image)
            digest.update(digest_of(None, {"pixels": image}).encode())
            yield images.name(index), image

    with progress("Reading the images", len(images)) as advance:
        pixels = PixelFormat.common_to(named())
    moments, flat, thumbnails = [], [], []
    for batch in raw_batches(images, pixels, range(0, len(images), -(-len(images) // SAMPLE_IMAGES))):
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
    return DatasetStatistics(
        pixels,
        np.array(shapes),
        duplicates,
        digest.hexdigest(),
        means.mean(0).tolist(),
        deviation.tolist(),
        fill,
        *geometry,
    )
