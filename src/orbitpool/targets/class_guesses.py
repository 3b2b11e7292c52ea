"""Self-training: give classes to the surest unlabelled images, fit again with them, and repeat."""

import torch
import torch.nn.functional as F
from torch import Tensor

from orbitpool.targets.class_heads import balanced_weights
from orbitpool.targets.image import Guesses

SHARES = 0.3, 0.5, 0.7, 0.8, 0.9  # Each round takes this share of the images that are predicted to be of each class.
PENALTY = 0.03  # For kernels whose diagonal is about 1.
# In an uneven pool, most images that look like a rare class are odd members of a common one. The guesses' weight
# falls by a factor of e for this much Kullback-Leibler divergence between the predicted shares and equal ones.
UNEVENNESS = 0.15


def _scores(kernels: Tensor, trunk_weights: Tensor, fitted: Guesses, classes: int) -> Tensor:
    """(image, class), by kernel ridge regression. An image that is fitted is left out of its own score."""
    rows, labels = fitted.rows, fitted.encoded
    wanted = F.one_hot(labels, classes).to(kernels) - 1 / classes
    penalties = torch.diag(PENALTY / balanced_weights(labels, fitted.weights, classes)).to(kernels)
    total = kernels.new_zeros(kernels.shape[1], classes)
    for kernel, weight in zip(kernels, trunk_weights, strict=True):
        inverse = torch.linalg.inv(kernel[rows][:, rows] + 1 + penalties)  # The 1 is a bias.
        coefficients = inverse @ wanted
        scores = (kernel[:, rows] + 1) @ coefficients
        scores[rows] = wanted - coefficients / inverse.diagonal()[:, None]
        total += weight * scores
    return total


def _trust(predicted: Tensor, classes: int) -> float:
    shares = (predicted.bincount(minlength=classes) + 0.5) / (len(predicted) + classes / 2)
    by_chance = (classes - 1) / (2 * len(predicted))
    return float((-((shares * (shares * classes).log()).sum() - by_chance).clamp(min=0) / UNEVENNESS).exp())


def self_trained(kernels: Tensor, trunk_weights: Tensor, labels: Tensor, classes: int) -> Guesses:
    """The arguments are those of `ImageTarget.guess`. A class's guesses weigh no more than its labelled images."""
    known = Guesses(torch.arange(len(labels)), labels, torch.ones(len(labels)))
    fitted, trust = known, None
    for share in SHARES:
        best = _scores(kernels, trunk_weights, fitted, classes)[len(labels) :].topk(2)
        predicted, surest = best.indices[:, 0], best.values.diff()[:, 0].argsort(stable=True)
        trust = _trust(predicted, classes) if trust is None else trust
        by_class = [surest[predicted[surest] == number] for number in range(classes)]
        rows = torch.cat([members[: int(share * len(members))] for members in by_class])
        weights = trust * labels.bincount(minlength=classes) / predicted[rows].bincount(minlength=classes).clamp(min=1)
        guesses = Guesses(rows, predicted[rows], weights.clamp(1e-4, 1)[predicted[rows]])
        fitted = Guesses(*map(torch.cat, zip(known, guesses._replace(rows=rows + len(labels)), strict=True)))
    return guesses
