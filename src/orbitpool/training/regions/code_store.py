"""The training images' codes, quantised to one byte each, in memory or on disk."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from orbitpool.io.spill import large_array
from orbitpool.nn import RegionPool
from orbitpool.nn.patches.pool import PatchPool, from_blocks, to_blocks
from orbitpool.runtime.devices import full_precision, moved_if_small
from orbitpool.runtime.progress import progress
from orbitpool.runtime.run import Run

HEADROOM = 1.1  # Each code's range is this much above its largest value in a sample. Rare larger values are clipped.


@dataclass
class CodeStore:
    """The quantised codes that `pool` gives for the training images, in the layout of `to_blocks`."""

    pool: PatchPool
    blocks: Tensor
    scale: Tensor
    """Each code's quantisation step, (code,)."""
    mean: Tensor
    """Each code's mean in each cell, (code, cell)."""

    def part(self, bases: Tensor) -> tuple["CodeStore", Tensor]:
        """The store of some base codes with all their turns, and the numbers of those codes."""
        turns, count = len(self.pool.group), len(self.scale)
        lanes = self.blocks.shape[-1]
        chosen = (torch.arange(turns)[:, None] * (count // turns) + bases).flatten()
        codes = (
            self.blocks[:, bases // lanes, :, bases % lanes].unflatten(2, (turns, -1)).permute(1, 3, 2, 0).flatten(2)
        )
        pool, weight = copy.deepcopy(self.pool), self.pool.regions.weight.detach()[chosen]
        pool.regions = RegionPool(len(chosen), weight.shape[-1])
        pool.regions.unprojected.data = weight.clone()
        return CodeStore(pool, to_blocks(codes, turns).contiguous(), self.scale[chosen], self.mean[chosen]), chosen


def store_codes(
    pool: PatchPool, batches: Iterable[Tensor], sample: Tensor, count: int, run: Run, memory: float | None
) -> CodeStore:
    """Encode `count` framed images. `sample` holds some of them, to set the scale from."""
    turns, size = len(pool.group), pool.images_at_once()
    with full_precision(run.device), progress("Encoding", count) as advance:
        peaks, total = [], torch.zeros((), device=run.device)
        for part in sample.split(size):
            codes = pool.encode(part.to(run.device))
            peaks.append(codes.amax((0, 1)))
            total = total + codes.sum(0)
        scale = (torch.stack(peaks).view(len(peaks) * turns, -1).amax(0).repeat(turns) * HEADROOM / 255).clamp(min=1e-6)
        mean = to_blocks(total[None] / (len(sample) * len(pool.encoded)), turns)[:, :, pool.table.flatten(1)].mean(2)
        shape = count * len(pool.encoded), *mean.shape[1:]
        blocks, done, gain = torch.from_numpy(large_array(shape, np.uint8, memory=memory)), 0, 1 / scale
        for part in (part for batch in batches for part in batch.split(size)):
            codes = pool.encode(part.to(run.device)).mul_(gain).round_().clamp_(max=255).to(torch.uint8)
            blocks[done : done + len(codes)] = to_blocks(codes, turns)
            done += len(codes)
            advance(len(part))
    return CodeStore(
        pool, moved_if_small(blocks, run.device), scale, from_blocks(mean, turns, len(scale))[0].T.contiguous()
    )
