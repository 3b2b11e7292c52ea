"""Equation 5 of the regions paper: the one objective that both solvers minimise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.model_selection import ParameterGrid
from torch import Tensor, nn

from orbitpool.errors import InputError
from orbitpool.nn.patches.pool import squash
from orbitpool.nn.regions import learning_regions
from orbitpool.targets.image import ImageTarget
from orbitpool.training.labelled import LabelledImages
from orbitpool.training.regions.code_store import CodeStore
from orbitpool.training.regions.dictionary import inverse_root

CONDITIONING_IMAGES = 8000  # The features' mean, spread and whitening are measured on at most this many images.
WHITENING_EPSILON = 0.03  # Added to the eigenvalues of the features' covariance.


@dataclass(frozen=True)
class Penalties:
    """The weights of the penalty terms in equation 5."""

    classifier: float
    """α1, on the squared norm of the linear head."""
    l2: float
    """α2, on the squared norm of the regions."""
    smooth: float
    """α3, on the regions' squared spatial gradients."""

    @classmethod
    def usual(cls, images: int, codes: int, copies: int) -> "Penalties":
        """The default penalties. Both weaken with more images, and smoothness is divided among the codes.

        A large dictionary overfits unless each image comes in many `copies`. Sized on CIFAR's held-out images.
        """
        excess = max(1, (codes / 200) ** 1.35 / copies)
        return cls(min(0.05, 50 * excess / images), 0, min(0.3, 3000 / images) / max(codes, 100))

    def combinations(self, **given: float | Sequence[float]) -> list["Penalties"]:
        """Every combination of the values given for each penalty. Those not given keep this object's values."""
        grid = {k: np.atleast_1d(v).astype(float).tolist() for k, v in (vars(self) | given).items()}
        if not all(values and min(values) >= 0 for values in grid.values()):
            raise InputError(f"alpha, l2 and smooth can't be negative or empty: {list(given.values())}.")
        return [Penalties(**values) for values in ParameterGrid(grid)]


class LinearTask(NamedTuple):
    """What the linear head is to predict. It holds no images, so it is cheap to send to another process."""

    target: ImageTarget
    encoded: Tensor
    strata: Tensor

    @classmethod
    def of(cls, data: LabelledImages) -> Self:
        return cls(data.target, torch.from_numpy(data.encoded), torch.from_numpy(data.strata))


class Conditioned(nn.Module):
    """A linear head Θ on one store's pooled features, after centring, scaling and whitening them.

    The conditioning is measured once, on the starting regions, except that the centre follows the regions as
    they move. Whitening is applied to Θ, which has only one row for each output, and not to the features of
    every image.
    """

    def __init__(self, store: CodeStore, rows: Tensor, outputs: int) -> None:
        super().__init__()
        self.store, self.regions = store, store.pool.regions
        with torch.no_grad():
            rows = rows[torch.randperm(len(rows))[:CONDITIONING_IMAGES]].to(store.scale.device)
            members = torch.randint(len(store.pool.augment), rows.shape).to(rows.device)
            features = store.scale.new_empty(len(rows), *self.regions.weight.shape[1::-1])
            for part, *pair in zip(features.split(256), rows.split(256), members.split(256), strict=True):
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
        self.theta = nn.Parameter(self.spread.new_zeros(len(self.spread), outputs, self.spread.shape[1]))

    def pooled(self, rows: Tensor, members: Tensor) -> Tensor:
        return self.store.pool.pooled(
            self.store.blocks, rows, members, self.regions.weight * self.store.scale[:, None, None, None]
        )

    def _expected(self) -> Tensor:
        return squash((self.regions.weight.flatten(2) * self.store.mean[:, None]).sum(2).T, self.store.pool.root)

    def linear(self) -> tuple[Tensor, Tensor]:
        """The same head as a weight and a bias on the pooled features."""
        weight = torch.einsum("lm,mck->clk", self.mixing, self.theta @ self.whitening) / self.spread
        return weight.flatten(1), -weight.flatten(1) @ (self._expected() + self.offset).flatten()

    def forward(self, rows: Tensor, members: Tensor, linear: tuple[Tensor, Tensor]) -> Tensor:
        return F.linear(self.pooled(rows, members).flatten(1), *linear)


class Objective(nn.Module):
    """The mean loss over images and over the members of `augment`, plus the penalties.

    In its methods, `rows` are the numbers of images, and `members` says which member of `augment` each is seen under.
    """

    def __init__(self, stores: Sequence[CodeStore], task: LinearTask, rows: Tensor, penalties: Penalties) -> None:
        super().__init__()
        outputs, self.device = task.target.outputs, stores[0].scale.device
        self.parts = nn.ModuleList(Conditioned(store, rows, outputs) for store in stores)
        self.bias = nn.Parameter(torch.zeros(outputs, device=self.device))
        self.target, self.encoded, self.penalties = task.target, task.encoded.to(self.device), penalties
        self.augment_size = len(stores[0].pool.augment)
        counts = task.strata[rows].bincount(minlength=int(task.strata.max()) + 1).clamp(min=1)
        # Every stratum has the same total weight.
        self.image_weights = (len(rows) / len(counts) / counts)[task.strata].to(self.device)

    def linears(self) -> list[tuple[Tensor, Tensor]]:
        return [part.linear() for part in self.parts]  # type: ignore[operator]

    def outputs(self, rows: Tensor, members: Tensor, linears: list[tuple[Tensor, Tensor]]) -> Tensor:
        return sum((part(rows, members, linear) for part, linear in zip(self.parts, linears, strict=True)), self.bias)

    def example_losses(self, rows: Tensor, members: Tensor, linears: list[tuple[Tensor, Tensor]]) -> Tensor:
        return (
            self.target.example_losses(self.outputs(rows, members, linears), self.encoded[rows])
            * self.image_weights[rows]
        )

    def penalty(self) -> Tensor:
        terms = [self.penalties.classifier / 2 * part.theta.square().sum() for part in self.parts]  # type: ignore[operator]
        terms += [pool.penalty(self.penalties.l2, self.penalties.smooth) for pool in learning_regions(self)]
        return torch.stack(terms).sum()

    def value(self, rows: Tensor) -> float:
        """The objective on `rows`. If gradients are enabled, they are accumulated in the parameters."""
        linears, terms = self.linears(), [self.penalty()]
        total, with_gradients = float(terms[0].detach()), torch.is_grad_enabled()
        # Cut the graph at the head's weights, so that their whitening is differentiated once, not once a batch.
        cut = [
            (weight.detach().requires_grad_(with_gradients), bias.detach().requires_grad_(with_gradients))
            for weight, bias in linears
        ]
        for part in rows.to(self.device).split(1024):
            for member in range(self.augment_size):
                loss = self.example_losses(part, torch.full_like(part, member), cut).sum() / (
                    len(rows) * self.augment_size
                )
                total += float(loss.detach())
                if with_gradients:
                    loss.backward()
        if with_gradients:
            for pair, leaves in zip(linears, cut, strict=True):
                terms += [(tensor * leaf.grad).sum() for tensor, leaf in zip(pair, leaves, strict=True)]  # type: ignore[operator]
            torch.stack(terms).sum().backward()
        return total

    @torch.no_grad()
    def averaged_outputs(self, rows: Tensor) -> Tensor:
        """The outputs averaged over the members of `augment`, as the finished model would give them."""
        linears, parts = self.linears(), rows.to(self.device).split(1024)
        each = [
            [self.outputs(part, torch.full_like(part, member), linears) for member in range(self.augment_size)]
            for part in parts
        ]
        return torch.cat([torch.stack(outputs).mean(0) for outputs in each]).cpu()
