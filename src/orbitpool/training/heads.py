"""Linear heads on pooled features: ridge regression on each trunk, then one calibrated blend."""

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch import Tensor

RIDGE = 0.2  # Per feature, for standardised features.
USUAL_GAIN = 9.0  # From ridge scores to logits, where there are no held-out images to measure it on.


def ridge(features: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """(weight, bias) that score each class, with every class counting the same however few its images."""
    counts = labels.bincount(minlength=classes).clamp(min=1).double()
    weights = (len(labels) / classes / counts)[labels, None]
    x, y = features.double(), torch.eye(classes, dtype=torch.float64)[labels]
    centre, prior = (weights * x).sum(0) / weights.sum(), (weights * y).sum(0) / weights.sum()
    spread = x.std(0, correction=0)
    spread = spread + 0.05 * spread.median() + 1e-6  # A nearly dead feature must not magnify rounding.
    x, y = (x - centre) / spread * weights.sqrt(), (y - prior) * weights.sqrt()
    gram = x @ x.T if len(x) < x.shape[1] else x.T @ x
    gram.diagonal().add_(RIDGE * x.shape[1])
    solution = x.T @ torch.linalg.solve(gram, y) if len(x) < x.shape[1] else torch.linalg.solve(gram, x.T @ y)
    weight = solution.T / spread
    return weight.float(), (prior - weight @ centre).float()


def blend(scores: np.ndarray, labels: np.ndarray, usual: float = USUAL_GAIN) -> np.ndarray:
    """A gain for each trunk's scores, (trunk, image, class), that makes held-out probabilities calibrated.

    The gains are held near each other, and the labels softened by one image's worth, because a few dozen
    images that are all right would otherwise drive them to infinity.
    """
    trunks, count, classes = scores.shape
    start = np.full(trunks, np.log(usual / trunks))
    if not count:
        return np.exp(start)
    targets = (np.eye(classes)[labels] * count + 1 / classes) / (count + 1)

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
