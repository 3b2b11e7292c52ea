"""Ridge regression on pooled features, in closed form, with its leave-one-out predictions."""

from typing import NamedTuple

import torch
from torch import Tensor

RIDGE = 0.2  # The penalty for each feature, once features are standardised.


class RidgeFit(NamedTuple):
    weight: Tensor
    bias: Tensor
    left_out: Tensor
    """(image, output): what the head would give each image if it had been fitted without it."""


def ridge(features: Tensor, wanted: Tensor, image_weights: Tensor | None = None) -> RidgeFit:
    """Fit (image, feature) to (image, output) in float64."""
    x, y = features.double(), wanted.double()
    weights = x.new_ones(len(x), 1) if image_weights is None else image_weights[:, None]
    centre, prior = (weights * x).sum(0) / weights.sum(), (weights * y).sum(0) / weights.sum()
    spread = x.std(0, correction=0)
    spread = spread + 0.05 * spread.median() + 1e-6  # A nearly constant feature must not magnify rounding errors.
    x, targets = (x - centre) / spread * weights.sqrt(), (y - prior) * weights.sqrt()
    dual = len(x) < x.shape[1]  # With fewer images than features, the dual form has the smaller matrix.
    gram = x @ x.T if dual else x.T @ x
    gram.diagonal().add_(RIDGE * x.shape[1])
    inverse = torch.linalg.solve(gram, x).T if dual else torch.linalg.solve(gram, x.T)
    solution = inverse @ targets
    weight = solution.T / spread
    leverage = (x * inverse.T).sum(1, keepdim=True) + weights / weights.sum()
    left_out = y - (targets - x @ solution) / weights.sqrt() / (1 - leverage).clamp(min=1e-9)
    return RidgeFit(weight, prior - weight @ centre, left_out)
