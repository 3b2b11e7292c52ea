"""Equation 5 of the regions paper: the one objective that both solvers minimise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.model_selection import ParameterGrid
from torch import Tensor, nn

from orbitpool.errors import InputError
from orbitpool.nn.patch_pool import squash
from orbitpool.nn.regions import learning_regions
from orbitpool.training.code_store import CodeStore
from orbitpool.training.dictionary import inverse_root

Loss = Literal["logistic", "svm"]
SAMPLE = 8000  # Images that the conditioning is measured on.
WHITENING_EPSILON = 0.03


@dataclass(frozen=True)
class Penalties:
    classifier: float
    """α1"""
    l2: float
    """α2"""
    smooth: float
    """α3"""

    @classmethod
    def usual(cls, images: int, codes: int, copies: int) -> "Penalties":
        """Both weaken with more images. Smoothness is summed over the codes, so each gets a share.

        A large dictionary overfits unless each image comes in many `copies`. Sized on CIFAR's held-out images.
        """
        excess = max(1, (codes / 200) ** 1.35 / copies)
        return cls(min(0.05, 50 * excess / images), 0, min(0.3, 3000 / images) / max(codes, 100))

    def combinations(self, **given: float | Sequence[float]) -> list["Penalties"]:
        """Of the values given for each penalty, with this one's for the others."""
        grid = {k: np.atleast_1d(v).astype(float).tolist() for k, v in (vars(self) | given).items()}
        if not all(values and min(values) >= 0 for values in grid.values()):
            raise InputError(f"alpha, l2 and smooth can't be negative or empty: {list(given.values())}.")
        return [Penalties(**values) for values in ParameterGrid(grid)]


class Conditioned(nn.Module):
    """A linear classifier Θ on one store's pooled features, after centring, scaling and whitening them.

    The conditioning is measured once, on the starting regions, except that the centre follows the regions as
    they move. Whitening is applied to Θ, which has a row a class, and not to the features, which have one
    an image.
    """

    def __init__(self, store: CodeStore, rows: Tensor, classes: int) -> None:
        super().__init__()
        self.store, self.regions = store, store.pool.regions
        with torch.no_grad():
            rows = rows[torch.randperm(len(rows))[:SAMPLE]].to(store.scale.device)
            extras = torch.randint(len(store.pool.augment), rows.shape).to(rows.device)
            features = store.scale.new_empty(len(rows), *self.regions.weight.shape[1::-1])
            for part, *pair in zip(features.split(256), rows.split(256), extras.split(256), strict=True):
                part.copy_(self.pooled(*pair))
            variance, mean = torch.var_mean(features, 0, correction=0)
            self.offset, self.spread = mean - self._expected(), (variance + (1e-3 if store.pool.root else 0.01)).sqrt()
            features = features.sub_(mean).div_(self.spread).transpose(0, 1)
            # Regions overlap, so first take their sums and differences; then whiten each of those across codes.
            between = features[:, :512].flatten(1) @ features[:, :512].flatten(1).T
            self.mixing = torch.linalg.eigh(between.cpu()).eigenvectors.to(rows.device)
            mixed = (column @ features.transpose(0, 1) for column in self.mixing.T)
            whitening = [inverse_root((part.T @ part / len(rows)).cpu(), WHITENING_EPSILON) for part in mixed]
            self.whitening = torch.stack(whitening).to(rows.device)
        self.theta = nn.Parameter(self.spread.new_zeros(len(self.spread), classes, self.spread.shape[1]))

    def pooled(self, rows: Tensor, extras: Tensor) -> Tensor:
        return self.store.pool.pooled(
            self.store.blocks, rows, extras, self.regions.weight * self.store.scale[:, None, None, None]
        )

    def _expected(self) -> Tensor:
        return squash((self.regions.weight.flatten(2) * self.store.mean[:, None]).sum(2).T, self.store.pool.root)

    def linear(self) -> tuple[Tensor, Tensor]:
        """The same classifier as a weight and a bias on the pooled features."""
        weight = torch.einsum("lm,mck->clk", self.mixing, self.theta @ self.whitening) / self.spread
        return weight.flatten(1), -weight.flatten(1) @ (self._expected() + self.offset).flatten()

    def forward(self, rows: Tensor, extras: Tensor, linear: tuple[Tensor, Tensor]) -> Tensor:
        return F.linear(self.pooled(rows, extras).flatten(1), *linear)


class Objective(nn.Module):
    """The mean loss over images and over the members of `augment`, plus the penalties."""

    def __init__(
        self, stores: Sequence[CodeStore], labels: Tensor, rows: Tensor, penalties: Penalties, loss: Loss = "logistic"
    ) -> None:
        super().__init__()
        classes, device = int(labels.max()) + 1, stores[0].scale.device
        self.parts = nn.ModuleList(Conditioned(store, rows, classes) for store in stores)
        self.bias = nn.Parameter(torch.zeros(classes, device=device))
        self.labels, self.penalties, self.loss = labels.to(device), penalties, loss
        self.extras = len(stores[0].pool.augment)
        counts = labels[rows].bincount(minlength=classes).clamp(min=1)
        self.weights = (len(rows) / classes / counts).to(device)  # Every class counts the same.

    def linears(self) -> list[tuple[Tensor, Tensor]]:
        return [part.linear() for part in self.parts]  # type: ignore[operator]

    def scores(self, rows: Tensor, extras: Tensor, linears: list[tuple[Tensor, Tensor]]) -> Tensor:
        return sum((part(rows, extras, linear) for part, linear in zip(self.parts, linears, strict=True)), self.bias)

    def misfit(self, rows: Tensor, extras: Tensor, linears: list[tuple[Tensor, Tensor]]) -> Tensor:
        """Each image's loss."""
        scores, labels = self.scores(rows, extras, linears), self.labels[rows]
        if self.loss == "logistic":
            return F.cross_entropy(scores, labels, reduction="none") * self.weights[labels]
        signs = 2 * F.one_hot(labels, scores.shape[1]) - 1
        return (1 - signs * scores).relu().square().sum(1) * self.weights[labels]

    def penalty(self) -> Tensor:
        terms = [self.penalties.classifier / 2 * part.theta.square().sum() for part in self.parts]  # type: ignore[operator]
        terms += [pool.penalty(self.penalties.l2, self.penalties.smooth) for pool in learning_regions(self)]
        return torch.stack(terms).sum()

    def value(self, rows: Tensor) -> float:
        """The objective on `rows`; where gradients are on, they are added to the parameters'."""
        linears, terms = self.linears(), [self.penalty()]
        total, learning = float(terms[0].detach()), torch.is_grad_enabled()
        # Cut the graph at the classifier's weights, so that their whitening is differentiated once, not once a batch.
        cut = [
            (weight.detach().requires_grad_(learning), bias.detach().requires_grad_(learning))
            for weight, bias in linears
        ]
        for part in rows.to(self.labels.device).split(1024):
            for extra in range(self.extras):
                loss = self.misfit(part, torch.full_like(part, extra), cut).sum() / (len(rows) * self.extras)
                total += float(loss.detach())
                if learning:
                    loss.backward()
        if learning:
            for pair, leaves in zip(linears, cut, strict=True):
                terms += [(tensor * leaf.grad).sum() for tensor, leaf in zip(pair, leaves, strict=True)]  # type: ignore[operator]
            torch.stack(terms).sum().backward()
        return total

    @torch.no_grad()
    def averaged_scores(self, rows: Tensor) -> Tensor:
        """What the finished model would output."""
        linears, parts = self.linears(), rows.to(self.labels.device).split(1024)
        each = [
            [self.scores(part, torch.full_like(part, extra), linears) for extra in range(self.extras)] for part in parts
        ]
        return torch.cat([torch.stack(scores).mean(0) for scores in each]).cpu()
