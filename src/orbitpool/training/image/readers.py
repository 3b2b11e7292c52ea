"""What is fitted on one trunk's pooled features: a linear head and an outlier model, for each level."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from orbitpool.data.splits import balanced_sample
from orbitpool.nn.novelty import Outliers
from orbitpool.targets.image import ImageTarget
from orbitpool.targets.linear_heads import HeadData
from orbitpool.training.novelty import fit_outliers

RELIABILITY_IMAGES = 500


class Reader(NamedTuple):
    weight: Tensor
    bias: Tensor
    outliers: Outliers


def fit_readers(target: ImageTarget, data: HeadData, strata: Tensor, classes: int) -> list[Reader]:
    """One for each level of `data.features`, which is (image, level, feature).

    `strata` are those of the labelled images, which come first. Guessed ones don't count as familiar.
    """
    return [
        Reader(*target.fit_head(data._replace(features=level)), fit_outliers(level[: len(strata)], strata, classes))
        for level in data.features.unbind(1)
    ]


def read(readers: list[Reader], features: Tensor) -> Tensor:
    """From (image, level, feature) to (image, level, score): the head's outputs, and then the outlier scores."""
    pairs = zip(readers, features.unbind(1), strict=True)
    return torch.stack([torch.cat([F.linear(x, r.weight, r.bias), r.outliers(x)], dim=1) for r, x in pairs], dim=1)


def reliability_of(target: ImageTarget, features: Tensor, encoded: Tensor, strata: Tensor) -> float:
    """The target's `reliability` of a frozen trunk's (image, level, feature), on a sample."""
    sample = balanced_sample(torch.arange(len(strata)), strata, RELIABILITY_IMAGES)
    return target.reliability(features[sample, -1], encoded[sample])
