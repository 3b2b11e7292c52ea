"""What unlabelled images add to the heads: guessed labels, and that neighbours should get the same answer.

The trunks stay as they are. The two ideas are self-training and manifold regularisation (Belkin et al., 2006).
"""

from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from orbitpool.targets.image import Guesses, ImageTarget
from orbitpool.targets.linear_heads import spread_of
from orbitpool.training.memory import Examples

NEIGHBOURS = 3
LEAST_RELIABILITY = 0.3  # Sets that gained from unlabelled images had over 0.8, and one that lost had under 0.25.


def in_clusters(reliabilities: Iterable[float | None]) -> bool:
    """Whether similar images mostly share a label, going by the frozen trunks. Both ideas rest on that."""
    return all(reliability is None or reliability >= LEAST_RELIABILITY for reliability in reliabilities)


def _kernel(features: Tensor) -> Tensor:
    points = (features - features.mean(0)) / spread_of(features)
    return points @ points.T / points.shape[1]


class Neighbourhood:
    """Labelled images followed by unlabelled ones, with each one's nearest neighbours, found without labels."""

    def __init__(self, labelled: Examples, unlabelled: Examples, prior: np.ndarray) -> None:
        self.labelled, self.weights = labelled, torch.from_numpy(prior / prior.sum()).float()
        features = [
            torch.cat([a[:, -1], b[:, -1]]) for a, b in zip(labelled.by_trunk, unlabelled.by_trunk, strict=True)
        ]
        kernels = torch.stack([_kernel(own) for own in features])
        blended = torch.tensordot(self.weights, kernels, 1)
        lengths = blended.diagonal().clamp(min=1e-12).sqrt()
        nearest = (blended / lengths).fill_diagonal_(-torch.inf).topk(min(NEIGHBOURS, len(blended) - 1)).indices
        identity = torch.eye(len(blended))
        differencing = identity - F.one_hot(nearest, len(blended)).float().mean(1)
        self.differences = [own - own[nearest].mean(1) for own in features]
        # The kernels of heads that are penalised for these differences, by the Woodbury identity.
        changes = differencing @ kernels
        self.kernels = kernels - changes.mT @ torch.linalg.solve(identity + changes @ differencing.T, changes)

    def guesses(self, target: ImageTarget, known: Tensor) -> Guesses:
        """From the labels of the labelled images at the rows `known`."""
        rows = torch.cat([known, torch.arange(len(self.labelled), self.kernels.shape[1])])
        return target.guess(self.kernels[:, rows][:, :, rows], self.weights, self.labelled.encoded[known])
