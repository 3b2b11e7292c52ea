"""Linear heads for classes: ridge regression that keeps rare classes, and temperature scaling of several heads."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch import Tensor

from orbitpool.targets.linear_heads import HeadData, ridge


def balanced_weights(labels: Tensor, weights: Tensor, classes: int) -> Tensor:
    """The images' weights, rescaled so that every class has the same total."""
    return weights * (weights.sum() / classes / labels.bincount(weights, classes)[labels])


def balanced_ridge(data: HeadData, classes: int) -> tuple[Tensor, Tensor]:
    """The weight and bias that score each class, with every class counting the same however few its images.

    A class of few images is overfitted, so its new images score far lower than those of a large class. Leave-one-out
    scores measure that shortfall, and the class's scores are raised to make up for it. A trunk that was trained on
    the same images hides part of the shortfall, so the scores are then raised further.
    """
    labels, weights = data.encoded, data.weights.double()
    counts, one_hot = labels.bincount(weights, classes).clamp(min=1), torch.eye(classes, dtype=torch.float64)[labels]
    fit = ridge(data.features, one_hot, balanced_weights(labels, weights, classes), data.nuisance)
    if (rarity := counts.max() / counts).max() <= 2:
        return fit.weight, fit.bias
    own_score = ((weights @ (fit.left_out() * one_hot)) / counts).clamp(min=1e-3)
    shortfall = (own_score[counts.argmax()] / own_score).clamp(min=1).minimum(rarity.sqrt())
    boost = (shortfall * (rarity / 2) ** (0.6 * data.trunk_trained)).where(rarity > 2, 1)
    return (fit.weight * boost[:, None]).float(), (fit.bias * boost).float()


def left_out_information(features: Tensor, labels: Tensor, classes: int, prior_gain: float) -> float:
    """The share of the labels' entropy that a ridge head removes, on images that are left out one at a time."""
    counts = labels.bincount(minlength=classes)
    weights = balanced_weights(labels, torch.ones(len(labels)), classes)
    if not (judged := counts[labels] > 1).any():  # A class of one image can't be left out.
        return 1
    scores = ridge(features, torch.eye(classes)[labels], weights).left_out()[judged]
    (gain,) = calibrating_gains(scores[None].double().numpy(), labels[judged].numpy(), prior_gain)
    losses = F.cross_entropy(scores * gain, labels[judged], reduction="none")
    share = 1 - float(np.average(losses.numpy(), weights=weights[judged].numpy())) / np.log(classes)
    # Without one of its few images, a class is known less well than it will be.
    return float(np.clip(share / (1 - 1 / counts[counts > 1].float().mean().item()), 0, 1))


def calibrating_gains(scores: np.ndarray, labels: np.ndarray, prior_gain: float) -> np.ndarray:
    """A gain for each head's scores, (head, image, class), such that their sum gives calibrated probabilities.

    A few dozen images that are all classified rightly would drive the gains to infinity. So the labels are smoothed
    by one image's worth, and the gains are held near each other and near a sum of `prior_gain`.
    """
    heads, count, classes = scores.shape
    start = np.full(heads, np.log(prior_gain / heads))
    if not count:
        return np.exp(start)
    sizes = np.bincount(labels)
    targets = (np.eye(classes)[labels] * count + 1 / classes) / (count + 1)
    targets *= (count / np.count_nonzero(sizes) / sizes[labels])[:, None]

    def loss(logs: np.ndarray) -> float:
        fit = -(targets * log_softmax(np.tensordot(np.exp(logs), scores, 1), axis=1)).sum()
        return fit + 2 * np.square(logs - logs.mean()).sum() + (logs.mean() - start[0]) ** 2 / 2

    return np.exp(minimize(loss, start, method="L-BFGS-B", bounds=[(-5, 6)] * heads).x)
