"""Muon (Jordan et al., 2024): momentum, with each update replaced by the nearest orthogonal matrix."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor


def _inverse_roots(grams: Tensor) -> Tensor:
    """For a batch of M Mᵀ, the matrices P for which P M is the result of five Newton-Schulz steps on M."""
    size = (grams.diagonal(dim1=1, dim2=2).sum(1) + 1e-24)[:, None, None]
    grams, product = grams / size, grams
    for step in range(5):
        factor = torch.baddbmm(grams, grams, grams, beta=-4.7750, alpha=2.0315)
        factor.diagonal(dim1=1, dim2=2).add_(3.4445)
        product = factor.bmm(product) if step else factor
        grams = factor.bmm(grams).bmm(factor) if step < 4 else grams
    return product * size.rsqrt()


def orthogonalised(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Orthogonalise each matrix approximately, by Newton-Schulz iteration.

    The steps run on the small Gram matrices, batched by size, so that a wide matrix is read only twice.
    """
    wide = [matrix.T if len(matrix) > matrix.shape[1] else matrix for matrix in matrices]
    roots = {
        side: iter(_inverse_roots(torch.stack([matrix @ matrix.T for matrix in wide if len(matrix) == side])))
        for side in set(map(len, wide))
    }
    results = (next(roots[len(matrix)]) @ matrix for matrix in wide)
    return [result if len(result) == len(given) else result.T for result, given in zip(results, matrices, strict=True)]


class Muon(torch.optim.Optimizer):
    """Muon for hidden layers' weights of two or more axes. torch's own Muon refuses convolutions."""

    def __init__(self, weights: Iterable[Tensor], *, lr: float, weight_decay: float, momentum: float = 0.9) -> None:
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights, updates = [weight for weight in group["params"] if weight.grad is not None], []
            for weight in weights:
                if "velocity" not in (state := self.state[weight]):
                    state["velocity"] = torch.zeros_like(weight)
                velocity = state["velocity"].mul_(group["momentum"]).add_(weight.grad)
                updates.append(weight.grad.add(velocity, alpha=group["momentum"]).flatten(1))
            for weight, update in zip(weights, orthogonalised(updates), strict=True):
                gain = max(1, update.shape[0] / update.shape[1]) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.add_(update.reshape(weight.shape), alpha=-group["lr"] * gain)
