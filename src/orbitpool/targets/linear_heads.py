"""Ridge regression on pooled features, in closed form, with its leave-one-out predictions."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

RIDGE = 0.2  # The penalty for each feature, once features are standardised.
GRAM_ROWS = 384  # A Gram matrix is computed this many rows at a time.


class HeadData(NamedTuple):
    """What a linear head on one trunk is fitted to."""

    features: Tensor
    """(image, feature), pooled."""
    encoded: Tensor
    weights: Tensor
    """1 for a labelled image, and less for one whose label is a guess."""
    nuisance: Tensor | None
    """Changes of the features that shouldn't change the outputs; see `ridge`."""
    trunk_trained: bool
    """Whether the trunk has itself learned from these images."""


class RidgeFit(NamedTuple):
    weight: Tensor
    bias: Tensor
    left_out: Callable[[], Tensor]
    """Computes (image, output): what the head would give each image if it had been fitted without it."""


def spread_of(features: Tensor) -> Tensor:
    """What each feature is divided by to standardise it. A nearly constant one must not magnify rounding errors."""
    deviation = (features - features.mean(0)).square_().mean(0).sqrt()
    return deviation + 0.05 * deviation.median() + 1e-6


def weighing(changes: Tensor, images: float) -> Tensor | None:
    """Changes of the features as a `nuisance` that counts as much as this many images."""
    return changes * (images / len(changes)) ** 0.5 if len(changes) else None


def _gram(rows: Tensor) -> Tensor:
    """`rows @ rows.T` in float64, from half of the products. A 1 × 1 convolution is faster than `matmul` on AMD."""
    rows, gram = rows.contiguous(), rows.new_empty(len(rows), len(rows), dtype=torch.float64)
    for first in range(0, len(rows), GRAM_ROWS):
        block = slice(first, first + GRAM_ROWS)
        below = F.conv2d(rows[None, first:, None].permute(0, 3, 1, 2), rows[block, :, None, None])[0, :, :, 0]
        gram[block, first:], gram[first:, block] = below, below.T
    return gram


def ridge(
    features: Tensor, wanted: Tensor, image_weights: Tensor | None = None, nuisance: Tensor | None = None
) -> RidgeFit:
    """Fit (image, feature) to (image, output).

    Each row of `nuisance` is a change of the features that shouldn't change the outputs, and counts like an image of
    weight 1. They take the place of half of the penalty.
    """
    x, y = features.float(), wanted.float()  # The penalty keeps the system well conditioned, so float32 is enough.
    weights = x.new_ones(len(x), 1) if image_weights is None else image_weights.float()[:, None]
    centre, prior = weights[:, 0] @ x / weights.sum(), (weights * y).sum(0) / weights.sum()
    spread = spread_of(x)
    x, targets = (x - centre).div_(spread).mul_(weights.sqrt()), (y - prior) * weights.sqrt()
    rows = x if nuisance is None else torch.cat([x, nuisance / spread])
    dual = len(rows) < x.shape[1]  # With fewer rows than features, the dual form has the smaller matrix.
    gram = _gram(rows if dual else rows.T)
    penalty = RIDGE * x.shape[1] / (1 if nuisance is None else 2)
    gram.diagonal().add_(max(penalty, 1e-6 * float(gram.trace())))  # It must outweigh the product's rounding errors.
    factor = torch.linalg.cholesky(gram)

    def solved(right: Tensor) -> Tensor:
        """(feature, column): the ridge solution for each column of (image, column)."""
        if not dual:
            return torch.cholesky_solve((x.T @ right).double(), factor).float()
        padded = torch.cat([right, right.new_zeros(len(rows) - len(x), right.shape[1])])
        return rows.T @ torch.cholesky_solve(padded.double(), factor).float()

    def left_out() -> Tensor:
        inverse = solved(torch.eye(len(x))) if dual else torch.cholesky_solve(x.T.double(), factor).float()
        leverage = (x * inverse.T).sum(1, keepdim=True) + weights / weights.sum()
        return y - (targets - x @ solution) / weights.sqrt() / (1 - leverage).clamp(min=1e-5)

    solution = solved(targets)
    weight = solution.T / spread
    return RidgeFit(weight, prior - weight @ centre, left_out)
