"""Whole models: image → copies under Φ → trunks → maximum over Φ → linear head."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from orbitpool.nn.dense import DenseTIPool
from orbitpool.nn.novelty import Novelty
from orbitpool.transforms.dense import WHOLE, Margins


class Assessed(NamedTuple):
    """What a network says of a batch. `novelty` is None if the model has nothing to measure it from."""

    outputs: Tensor
    novelty: Tensor | None


class PooledNetwork(nn.Module):
    """One or more pooled trunks, whose features are concatenated under a linear head."""

    batch_values = 2**18
    """A batch for prediction ends once it has this many pixel values."""
    stages: list[Any] | None = None
    """The early stages of a cascade."""

    def __init__(self, pools: Sequence[nn.Module], features: int, outputs: int) -> None:
        super().__init__()
        self.pools = nn.ModuleList(pools)
        self.head = nn.Linear(features, outputs)
        self.novelty: Novelty | None = None

    @classmethod
    def with_head(cls, pools: Sequence[nn.Module], weight: Tensor, bias: Tensor) -> "PooledNetwork":
        network = cls(pools, weight.shape[1], len(weight))
        network.head.load_state_dict({"weight": weight, "bias": bias})
        return network

    def features(self, images: Tensor) -> Tensor:
        return torch.cat([pool(images) for pool in self.pools], dim=1)

    def rough_features(self, images: Tensor) -> Tensor:
        """Invariant features at the least cost: every trunk's first level. Here, the very ones that the head sees."""
        return self.features(images)

    def _read(self, head: nn.Module, maxima: dict[int, Tensor], turns: Sequence[int]) -> Tensor:
        """A head's outputs for some trunks' maxima, followed by their strangeness if the model measures novelty."""
        outputs = head(torch.cat(list(maxima.values()), dim=1))
        return outputs if self.novelty is None else torch.cat([outputs, self.novelty.strangeness(maxima, turns)], dim=1)

    def _rough_scores(self, head: nn.Module, features: Tensor) -> Tensor:
        parts = features.split(self.novelty.shape.widths, dim=1) if self.novelty else [features]
        return self._read(head, dict(enumerate(parts)), [1] * len(parts))

    def _scores(self, images: Tensor) -> Tensor:
        return self._rough_scores(self.head, self.features(images))

    def _assessed(self, scores: Tensor, appearance: Tensor) -> Assessed:
        outputs = scores[:, : self.head.out_features]
        return Assessed(outputs, None if self.novelty is None else self.novelty(scores, appearance))

    def assess(self, images: Tensor, appearance: Tensor) -> Assessed:
        """`appearance` is the images' `appearance_of`."""
        return self._assessed(self._scores(images), appearance)

    def assess_roughly(self, features: Tensor, appearance: Tensor) -> Assessed:
        """The same from `rough_features` alone."""
        return self._assessed(self._rough_scores(self.head, features), appearance)

    def assess_with_rough_features(self, images: Tensor, appearance: Tensor) -> tuple[Assessed, Tensor]:
        features = self.features(images)
        return self.assess_roughly(features, appearance), features

    def forward(self, images: Tensor) -> Tensor:
        return self._scores(images)[:, : self.head.out_features]


class DenseNetwork(nn.Module):
    """A pooled trunk with a head at every pixel: standardised images → (batch, output, height, width)."""

    def __init__(self, pool: DenseTIPool, head: nn.Module) -> None:
        super().__init__()
        self.pool, self.head = pool, head

    def forward(self, images: Tensor, margins: Margins = WHOLE) -> Tensor:
        return self.head(self.pool(images, margins))
