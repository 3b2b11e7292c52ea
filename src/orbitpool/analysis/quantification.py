"""How many images of each class a sample holds, from a classifier's outputs, with 95% intervals.

The classifier was trained as if all classes were equally common. Expectation-maximisation (Saerens, Latinne and
Decaestecker, 2002) finds the sample's own shares, and with them each image's probabilities, whose sum is the count.
The intervals come from repeating that under calibrations that the held-out images allow, with resampled images.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.optimize import minimize
from scipy.special import softmax

from orbitpool.training.memory import HeldOut

CALIBRATIONS, RESAMPLES, ITERATIONS = 40, 10, 40
# The prior deviations of a calibration: of the logarithm of its gain, of each class's bias, and of the logarithm of the
# share of images that give no sign of their class, which is about `BLIND`.
GAIN_SPREAD, BIAS_SPREAD, BLIND_SPREAD, BLIND = 0.25, 0.45, 1.2, 0.002
# Held-out answers come from earlier heads than the model's own. Their biases show how large a bias can be, but only
# this share of them carries over.
KEPT_BIAS = 0.25
GAIN = 1.15  # The prior gain. A model's own calibration is cautious, and from before it had learned from every image.
# Some mistakes are made so surely that no probability shows them. They are this share of all mistakes, but differ
# between classes as a gamma distribution of this shape does. Held-out images bound them, beyond this many a class.
SURE_MISTAKES, SURE_SHAPE, SURE_EVIDENCE = 0.3, 0.5, 20
# Held-out images that were suggested for being hard overstate the errors. A sample's error rate is taken to be at most
# this many times what its own probabilities admit.
MOST_OVERCONFIDENCE = 3.0
SHARE_PRIOR = 0.05  # This many images are added to each class, so that no share gets stuck at zero.
# Images are sorted by their novelty: familiar, borderline, and three sorts of unfamiliar. How many unfamiliar images
# are ordinary ones is judged from the sample's own borderline images, since both vary together from class to class.
NOVELTY_EDGES = 0.5, 1, 3, 8
ORDINARY_RATIOS = 0.3, 0.02, 0.001  # The ordinary images of each sort for a borderline one, before any is held out.
# That counts as this many borderline images, and the held-out ones as at most so many.
RATIO_PRIOR, RATIO_EVIDENCE = 10, 30
NO_STRANGERS = 0.9  # The prior probability that a sample has no image of an unknown kind among those of one sort.


class Counts(NamedTuple):
    """For each class, and last for images of none of them."""

    estimate: np.ndarray
    low: np.ndarray
    high: np.ndarray


def _calibrated(outputs: np.ndarray, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The probabilities under a calibration, the same before blind images are mixed in, and the share of those."""
    sharp = softmax(GAIN * np.exp(parameters[0]) * outputs + parameters[2:], axis=1)
    blind = min(BLIND * np.exp(parameters[1]), 0.5)
    return (1 - blind) * sharp + blind / outputs.shape[1], sharp, blind


def _calibration(outputs: np.ndarray, labels: np.ndarray, random: np.random.Generator | None) -> np.ndarray:
    """The likeliest one or, with randomly weighted images and a randomly shifted prior, a draw from the posterior."""
    classes, rows = outputs.shape[1], np.arange(len(labels))
    spreads = np.array([GAIN_SPREAD, BLIND_SPREAD, *[BIAS_SPREAD] * classes])
    prior, weights = 0 * spreads, len(labels) / max(1, len(set(labels))) / np.bincount(labels)[labels]
    if random:
        prior, weights = random.normal(0, spreads), weights * random.exponential(size=len(labels))

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        probabilities, sharp, blind = _calibrated(outputs, parameters)
        own, own_sharp, distance = probabilities[rows, labels], sharp[rows, labels], (parameters - prior) / spreads
        of_logits = (weights * (1 - blind) * own_sharp / own)[:, None] * (sharp - np.eye(classes)[labels])
        of_blind = blind * weights @ ((own_sharp - 1 / classes) / own)
        gradient = np.r_[GAIN * np.exp(parameters[0]) * (of_logits * outputs).sum(), of_blind, of_logits.sum(0)]
        return distance @ distance / 2 - weights @ np.log(own), gradient + distance / spreads

    return minimize(loss, np.zeros(len(spreads)), jac=True, method="L-BFGS-B", bounds=np.outer(spreads, [-4, 4])).x


def _expected_counts(
    probabilities: np.ndarray, copies: np.ndarray, weights: np.ndarray, resampled: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The means and variances, (draw, class), of the counts.

    Each of the `copies[i]` of image i counts `weights[draw, i]` times, and `resampled[draw, i]` times where the shares
    are found. They are all of one class, so they vary together.
    """
    shares = np.ones((len(weights), probabilities.shape[1]))
    for _ in range(ITERATIONS):
        shares = shares * (copies * resampled / (shares @ probabilities.T) @ probabilities) + SHARE_PRIOR
    evidence = shares @ probabilities.T
    squares = copies**2 * weights / evidence
    variances = shares * (squares @ probabilities) - shares**2 * (squares / evidence @ probabilities**2)
    return shares * (copies * weights / evidence @ probabilities), variances.clip(min=0)


def _sorts(novelty: np.ndarray) -> np.ndarray:
    return np.searchsorted(NOVELTY_EDGES, np.nan_to_num(novelty))


class Quantifier:
    """Holds what the held-out images say, so that many samples can be counted."""

    def __init__(self, held_out: HeldOut) -> None:
        random, outputs = np.random.default_rng(0), held_out.outputs.astype(np.float64)
        fitted = np.array([_calibration(outputs, held_out.encoded, r) for r in [None, *[random] * CALIBRATIONS]])
        fitted[:, 2:] -= (1 - KEPT_BIAS) * fitted[0, 2:]
        self.likeliest, self.calibrations = fitted[0], fitted[1:]
        self.error_rate = ((outputs.argmax(1) != held_out.encoded).sum() + 1) / (len(outputs) + 10)
        self.sure_share = SURE_MISTAKES / max(1, len(outputs) / outputs.shape[1] / SURE_EVIDENCE) ** 0.5
        _, borderline, *flagged = np.bincount(_sorts(held_out.novelty), minlength=len(NOVELTY_EDGES) + 1)
        evidence = min(1, RATIO_EVIDENCE / max(1, borderline))
        self.flagged = evidence * np.array(flagged) + RATIO_PRIOR * np.array(ORDINARY_RATIOS)
        self.borderline = evidence * borderline + RATIO_PRIOR

    def _strangers(self, sort: int, flagged: int, borderline: int) -> np.ndarray:
        """The probability of each number of strangers, from 0, among the unfamiliar images of one sort."""
        ordinary = np.arange(flagged, -1, -1)
        prior = np.r_[NO_STRANGERS, (1 - NO_STRANGERS) / np.arange(1, flagged + 1) / np.log(10 + flagged + borderline)]
        likelihood = stats.betanbinom.logpmf(ordinary, borderline + 1, self.borderline, self.flagged[sort])
        return softmax(np.log(prior) + likelihood)

    def _with_sure_mistakes(self, counts: np.ndarray, error_rate: float, random: np.random.Generator) -> np.ndarray:
        """(draw, class) counts, where each class takes back some images from one other class that seems present."""
        draws, classes = counts.shape
        rates = random.gamma(SURE_SHAPE, self.sure_share * error_rate / SURE_SHAPE, counts.shape)
        for number in range(classes):
            odds = np.minimum(counts, counts[:, number, None]).clip(min=1e-9) ** 0.5 * (np.arange(classes) != number)
            other = np.arange(draws), (odds / random.exponential(size=counts.shape)).argmax(1)
            moved = np.minimum(random.poisson(rates[:, number] * counts[:, number]), counts[other])
            counts[other] -= moved
            counts[:, number] += moved
        return counts

    def __call__(self, outputs: np.ndarray, novelty: np.ndarray) -> Counts:
        """From one sample's (image, class) outputs, and its novelty, which may be NaN."""
        random, total = np.random.default_rng(0), len(outputs)
        _, borderline, *flagged = sizes = np.bincount(_sorts(novelty), minlength=len(NOVELTY_EDGES) + 1)
        _, distinct, copies = np.unique(outputs, axis=0, return_index=True, return_counts=True)
        outputs, sorts = outputs[distinct], _sorts(novelty[distinct])
        chances = [np.ones(1)] * 2 + [self._strangers(sort, count, borderline) for sort, count in enumerate(flagged)]

        def weights_without(strangers: np.ndarray) -> np.ndarray:
            return 1 - (strangers / sizes.clip(min=1))[:, sorts]

        medians = np.array([[np.searchsorted(chance.cumsum(), 0.5) for chance in chances]])
        weights = weights_without(medians)
        probabilities = _calibrated(outputs, self.likeliest)[0]
        means, _ = _expected_counts(probabilities, copies, weights, weights)
        doubt = (copies * weights[0] @ (1 - probabilities.max(1)) + 1) / (means.sum() + 10)
        estimate, draws = np.r_[means[0], medians.sum()], []
        for parameters in self.calibrations:
            strangers = np.stack([random.choice(len(chance), RESAMPLES, p=chance) for chance in chances], axis=1)
            weights = weights_without(strangers)
            resampled = weights * random.exponential(size=weights.shape)
            means, variances = _expected_counts(_calibrated(outputs, parameters)[0], copies, weights, resampled)
            draws.append(np.c_[random.normal(means, np.sqrt(variances)).clip(min=0), strangers.sum(1)])
        counts, error_rate = np.vstack(draws), min(self.error_rate, MOST_OVERCONFIDENCE * doubt)
        counts[:, :-1] = self._with_sure_mistakes(counts[:, :-1], error_rate, random)
        low, high = np.quantile(counts, [0.025, 0.975], axis=0).round()
        return Counts(estimate, low.clip(0, np.floor(estimate + 0.049)), high.clip(np.ceil(estimate - 0.049), total))
