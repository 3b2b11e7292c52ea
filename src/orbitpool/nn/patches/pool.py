"""TI-pooling combined with learned regions: copy → patch codes → regions → maximum over Φ."""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from orbitpool.nn.execution.fusion import eager
from orbitpool.nn.patches.encoder import PatchEncoder
from orbitpool.nn.patches.views import plan_views
from orbitpool.nn.regions import RegionPool
from orbitpool.transforms import TransformSet
from orbitpool.transforms.members import Turn
from orbitpool.transforms.warps import Fill

CODE_VALUES = 2**21  # The codes computed at once: what a CPU's cache holds. A GPU takes 32 times as many.


def to_blocks(codes: Tensor, turns: int) -> Tensor:
    """(row, cell, turn × base code) → (row, block, turn × cell, lane), the layout that the pooling reads."""
    bases = codes.shape[2] // turns
    lanes = 32 if bases >= 128 else 16
    codes = codes.unflatten(2, (turns, bases))
    blocks = (F.pad(codes, (0, -bases % lanes)) if bases % lanes else codes).unflatten(3, (-1, lanes))
    return blocks.permute(0, 3, 2, 1, 4).flatten(2, 3)


def from_blocks(blocks: Tensor, turns: int, codes: int) -> Tensor:
    """The reverse of `to_blocks`."""
    return blocks.unflatten(2, (turns, -1)).permute(0, 3, 2, 1, 4).flatten(3)[..., : codes // turns].flatten(2)


def squash(sums: Tensor, root: bool) -> Tensor:
    """Compress the codes' long tails with a fourth root. Add 1 before the root, whose slope is infinite at zero."""
    return (sums + 1).sqrt().sqrt() if root else sums


def region_sums(weight: Tensor, blocks: Tensor, rows: Tensor, views: Tensor, table: Tensor, root: bool) -> Tensor:
    """Pool codes under a `RegionPool`'s weight (equation 2) and `squash` them, giving (item, region, code).

    `blocks` is in the layout of `to_blocks`. Each item is one of its `rows`, read through one of the `views` in
    `table`.
    """
    turns = table.shape[1]
    blocked = to_blocks(weight.flatten(2).permute(1, 2, 0), turns).unflatten(2, (turns, -1)).permute(1, 2, 3, 0, 4)
    if blocks.is_cpu and weight.dtype == torch.float32 and eager():
        from orbitpool.kernels.region_sums import RegionSums

        pooled = RegionSums.apply(blocked.cpu(), blocks.contiguous(), rows.cpu(), views.cpu(), table.cpu(), root)
        pooled = pooled.to(weight.device)
    else:
        codes = blocks.transpose(1, 2)[rows[:, None, None], table[views]].to(weight.dtype)
        pooled = squash(torch.einsum("itcbw,btcrw->irtbw", codes, blocked), root)
    pooled = pooled.flatten(3)
    return (pooled if pooled.shape[3] * turns == len(weight) else pooled[..., : len(weight) // turns]).flatten(2)


def has_patches(network: nn.Module) -> bool:
    return any(isinstance(part, PatchEncoder) for part in network.modules())


class PatchPool(nn.Module):
    """Framed images → (batch, region × code): the maximum over `transforms`, averaged over `augment`.

    `group` holds the turns that the dictionary is closed under.
    """

    sources: Tensor
    table: Tensor

    def __init__(
        self,
        encoder: PatchEncoder,
        regions: RegionPool,
        *,
        size: int,
        transforms: TransformSet,
        augment: TransformSet,
        group: list[Turn],
        root: bool,
        fill: Fill,
    ) -> None:
        super().__init__()
        self.encoder, self.regions, self.transforms, self.augment = encoder, regions, transforms, augment
        self.group, self.root, self.fill = group, root, fill
        spans = encoder.spans(size)
        lengths = {len(span) * encoder.stride for span in spans}
        even = len(lengths) == 1 and all(a.stop == b.start for a, b in pairwise(spans))
        # Φ's member comes first, so that the maximum is invariant whatever is done after it.
        members = [augmentation.after(member) for augmentation in augment for member in transforms]
        encoded, sources, table = plan_views(members, group, len(spans), min(lengths) if even else None)
        self.encoded = TransformSet(encoded)
        self.register_buffer("sources", sources, persistent=False)
        self.register_buffer("table", table, persistent=False)

    def encode(self, images: Tensor) -> Tensor:
        """The codes of each copy that needs its own encoding, as (image × encoded copy, cell, code)."""
        copies = torch.stack(self.encoded(images, fill=self.fill), dim=1).flatten(0, 1)
        return self.encoder(copies).flatten(1, 2)

    def _each_member(self, blocks: Tensor, images: Tensor, augmentations: Tensor, weight: Tensor) -> Tensor:
        count = len(self.transforms)
        views = (augmentations[:, None] * count + torch.arange(count, device=augmentations.device)).flatten()
        rows = images[:, None].expand(-1, count).flatten() * len(self.encoded) + self.sources[views]
        return region_sums(weight, blocks, rows, views, self.table, self.root).unflatten(0, (-1, count))

    def pooled(self, blocks: Tensor, images: Tensor, augmentations: Tensor, weight: Tensor) -> Tensor:
        """The maximum over Φ, (image, region, code), for these images of `blocks`, each under one augmentation."""
        each = self._each_member(blocks, images, augmentations, weight)
        return each.squeeze(1) if len(self.transforms) == 1 else each.max(1).values

    def winners(self, images: Tensor) -> Tensor:
        """As `TIPool.winners`."""
        rows, blocks = torch.arange(len(images), device=images.device), to_blocks(self.encode(images), len(self.group))
        return self._each_member(blocks, rows, torch.zeros_like(rows), self.regions.weight).argmax(1).flatten(1)

    def _features(self, images: Tensor) -> Tensor:
        blocks, count = to_blocks(self.encode(images), len(self.group)), len(self.augment)
        pairs = torch.arange(images.shape[0] * count, device=images.device)
        pooled = self.pooled(blocks, pairs // count, pairs % count, self.regions.weight)
        return pooled.unflatten(0, (-1, count)).mean(1).flatten(1)

    def images_at_once(self) -> int:
        each = len(self.encoded) * self.table.shape[2] * len(self.encoder.centroids)
        return math.ceil(CODE_VALUES * (1 if self.table.is_cpu else 32) / each)

    def forward(self, images: Tensor) -> Tensor:
        if not eager():
            return self._features(images)
        return torch.cat([self._features(part) for part in images.split(self.images_at_once())])
