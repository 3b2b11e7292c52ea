"""Whole models: image → copies under Φ → trunks → maximum over Φ → linear head."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from orbitpool.nn.dense import DenseTIPool
from orbitpool.transforms.dense import WHOLE, Margins


class PooledNetwork(nn.Module):
    """One or more pooled trunks, whose features are concatenated under a linear head."""

    def __init__(self, pools: Sequence[nn.Module], features: int, outputs: int) -> None:
        super().__init__()
        self.pools = nn.ModuleList(pools)
        self.head = nn.Linear(features, outputs)

    @classmethod
    def with_head(cls, pools: Sequence[nn.Module], weight: Tensor, bias: Tensor) -> "PooledNetwork":
        network = cls(pools, weight.shape[1], len(weight))
        network.head.load_state_dict({"weight": weight, "bias": bias})
        return network

    def features(self, images: Tensor) -> Tensor:
        return torch.cat([pool(images) for pool in self.pools], dim=1)

    def outputs_and_rough_features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs, and invariant features that cost little more: here, the very ones that the head sees."""
        features = self.features(images)
        return self.head(features), features

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images))


class DenseNetwork(nn.Module):
    """A pooled trunk with a linear head at every pixel: standardised images → (batch, output, height, width)."""

    def __init__(self, pool: DenseTIPool, features: int, outputs: int) -> None:
        super().__init__()
        self.pool, self.head = pool, nn.Conv2d(features, outputs, 1)

    def forward(self, images: Tensor, margins: Margins = WHOLE) -> Tensor:
        return self.head(self.pool(images, margins))
