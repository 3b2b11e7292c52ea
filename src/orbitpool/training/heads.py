"""Linear heads on pooled features: ridge regression on each trunk, then one calibrated blend."""

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch import Tensor

RIDGE = 0.2  # Per feature, for standardised features.
USUAL_GAIN = 9.0  # From ridge scores to logits, where there are no held-out images to measure it on.


def ridge(features: Tensor, labels: Tensor, classes: int, *, taught: bool = False) -> tuple[Tensor, Tensor]:
    """(weight, bias) that score each class, with every class counting the same however few its images.

    `taught` says that the trunk learned from these images, which hides part of a small class's handicap.
    """
    counts = labels.bincount(minlength=classes).clamp(min=1).double()
    weights = (len(labels) / classes / counts)[labels, None]
    x, y = features.double(), torch.eye(classes, dtype=torch.float64)[labels]
    centre, prior = (weights * x).sum(0) / weights.sum(), (weights * y).sum(0) / weights.sum()
    spread = x.std(0, correction=0)
    spread = spread + 0.05 * spread.median() + 1e-6  # A nearly dead feature must not magnify rounding.
    x, targets = (x - centre) / spread * weights.sqrt(), (y - prior) * weights.sqrt()
    dual = len(x) < x.shape[1]
    gram = x @ x.T if dual else x.T @ x
    gram.diagonal().add_(RIDGE * x.shape[1])
    inverse = torch.linalg.solve(gram, x).T if dual else torch.linalg.solve(gram, x.T)
    solution = inverse @ targets
    weight = solution.T / spread
    # A class of few images is fitted by heart, and its new images score far lower than a large class's.
    # Leave-one-out scores measure by how much, and its scores are raised to match.
    leverage = (x * inverse.T).sum(1, keepdim=True) + weights / weights.sum()
    left_out = y - (targets - x @ solution) / weights.sqrt() / (1 - leverage).clamp(min=1e-9)
    own, rarity = ((left_out * y).sum(0) / counts).clamp(min=1e-3), counts.max() / counts
    handicap = (own[counts.argmax()] / own).clamp(min=1).minimum(rarity.sqrt())
    boost = (handicap * (rarity / 2) ** (0.6 * taught)).where(rarity > 2, 1)
    return (weight * boost[:, None]).float(), ((prior - weight @ centre) * boost).float()


def blend(scores: np.ndarray, labels: np.ndarray, usual: float = USUAL_GAIN) -> np.ndarray:
    """A gain for each trunk's scores, (trunk, image, class), that makes held-out probabilities calibrated.

    The gains are held near each other, and the labels softened by one image's worth, because a few dozen
    images that are all right would otherwise drive them to infinity.
    """
    trunks, count, classes = scores.shape
    start = np.full(trunks, np.log(usual / trunks))
    if not count:
        return np.exp(start)
    sizes = np.bincount(labels)
    targets = (np.eye(classes)[labels] * count + 1 / classes) / (count + 1)
    targets *= (count / np.count_nonzero(sizes) / sizes[labels])[:, None]

    def loss(logs: np.ndarray) -> float:
        fit = -(targets * log_softmax(np.tensordot(np.exp(logs), scores, 1), axis=1)).sum()
        return fit + 2 * np.square(logs - logs.mean()).sum() + (logs.mean() - start[0]) ** 2 / 2

    return np.exp(minimize(loss, start, method="L-BFGS-B", bounds=[(-5, 6)] * trunks).x)


def cross_checked(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Whether each image is classified rightly, under the blend of the other half of the images."""
    right, odd = np.zeros(len(labels), bool), np.arange(len(labels)) % 2 == 1
    for half in odd, ~odd:
        right[half] = np.tensordot(blend(scores[:, ~half], labels[~half]), scores[:, half], 1).argmax(1) == labels[half]
    return right
