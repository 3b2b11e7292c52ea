"""The steps of training on patch codes that read the images: framing, the dictionary, and encoding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from pydantic import BaseModel, Field
from torch import Tensor

from orbitpool.data.preprocessing import Framing, raw_batches
from orbitpool.data.statistics import DatasetStatistics
from orbitpool.errors import InputError
from orbitpool.io.images.pixels import PixelFormat
from orbitpool.io.images.sources import Images
from orbitpool.nn import RegionPool
from orbitpool.nn.patches.encoder import PatchEncoder
from orbitpool.nn.patches.pool import PatchPool
from orbitpool.nn.patches.views import generated
from orbitpool.nn.region_starts import Start
from orbitpool.runtime.run import Run
from orbitpool.training.regions.code_store import CodeStore, store_codes
from orbitpool.training.regions.dictionary import learn_dictionary, sample_patches
from orbitpool.training.regions.objective import LinearTask, Objective, Penalties
from orbitpool.training.regions.solvers import Solver
from orbitpool.transforms import TransformSet
from orbitpool.transforms.members import Turn

SCALE_IMAGES = 1000  # At most this many images are encoded to set the codes' quantisation steps.


def patch_framing(
    data: DatasetStatistics, images: Images, patch: int, size: int, oblong: tuple[int, int] | None = None
) -> Framing:
    """A framing to the 0-255 scale that the encoder assumes. Other depths get the spread of 8-bit photographs."""
    if (small := data.shapes.min(1) < patch).any():
        index = int(small.argmax())
        height, width = data.shapes[index]
        raise InputError(
            f"{images.name(index)} is {height} × {width}, smaller than a patch. Lower patch_size from {patch}."
        )
    deviation = [1.0 if data.pixels.depth == 8 else value / 64 for value in data.deviation]
    mean = [0.0 if data.pixels.depth == 8 or data.pixels.channels == 3 else value for value in data.mean]
    return Framing(size=size, span=size, fill=data.fill, mean=mean, deviation=deviation, oblong=oblong)


class PatchSpec(BaseModel, frozen=True):
    """Enough to build a `PatchPool` again."""

    codes: int
    patch: int
    cell: int
    regions: int | None = Field(ge=1, le=256)
    root: bool

    def build(
        self, framing: Framing, transforms: TransformSet, augment: TransformSet, start: Start = "global"
    ) -> PatchPool:
        encoder = PatchEncoder(self.codes, len(framing.mean), self.patch, 1, self.cell)
        regions = RegionPool(self.codes, len(encoder.spans(framing.size)), self.regions, start)
        group = generated(member.turn for members in (transforms, augment) for member in members)
        # The codes must form whole orbits under the turns. Otherwise each copy is encoded separately.
        group = group if self.codes % len(group) == 0 else [Turn()]
        return PatchPool(
            encoder,
            regions,
            size=framing.size,
            transforms=transforms,
            augment=augment,
            group=group,
            root=self.root,
            fill=framing.fill,
        )


@dataclass
class CodeSource:
    """The training images, from which dictionaries are learned and codes are made."""

    images: Images
    pixels: PixelFormat
    framing: Framing
    transforms: TransformSet
    augment: TransformSet
    memory: float | None
    run: Run

    def _batches(self, rows: Sequence[int] | None = None) -> Iterator[Tensor]:
        return map(self.framing, raw_batches(self.images, self.pixels, rows))

    def framed(self, rows: Sequence[int]) -> Tensor:
        return torch.cat(list(self._batches(rows)))

    def new_pool(self, spec: PatchSpec, start: Start, learn_regions: bool, rows: Sequence[int]) -> PatchPool:
        """A pool with its initial regions, and a dictionary learned on `rows`."""
        pool = spec.build(self.framing, self.transforms, self.augment, start).requires_grad_(learn_regions)
        patches = sample_patches(self._batches(rows), len(rows), spec.patch, spec.codes)
        learn_dictionary(pool.encoder, patches, pool.group)
        return pool

    def store(self, pool: PatchPool) -> CodeStore:
        count = len(self.images)
        sample = self.framed(range(0, count, -(-count // SCALE_IMAGES)))
        return store_codes(pool.to(self.run.device), self._batches(), sample, count, self.run, self.memory)

    def learn_coarsely(
        self, pool: PatchPool, cell: int, task: LinearTask, rows: Tensor, penalties: Penalties, solver: Solver
    ) -> None:
        """Improve the pool's regions under a coarser pre-pooling."""
        weight = pool.regions.weight.detach().cpu()
        spec = PatchSpec(codes=len(weight), patch=pool.encoder.side, cell=cell, regions=weight.shape[1], root=pool.root)
        coarse = spec.build(self.framing, self.transforms, self.augment)
        coarse.encoder.load_state_dict(pool.encoder.state_dict())
        coarse.regions.unprojected.data = F.adaptive_avg_pool2d(weight, coarse.regions.weight.shape[-1])
        solver(Objective([self.store(coarse)], task, rows, penalties), rows, self.run)
        pool.regions.unprojected.data = F.interpolate(
            coarse.regions.weight.detach().cpu(), weight.shape[2:], mode="bilinear"
        )
