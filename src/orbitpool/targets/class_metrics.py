"""How well probabilities of classes agree with the true class numbers."""

import numpy as np
from scipy.stats import binned_statistic
from sklearn.metrics import confusion_matrix

from orbitpool.targets.base import Scores
from orbitpool.targets.estimates import recall_by_class, wilson_interval

CONFIDENCE_BINS = 10


def reliability(probabilities: np.ndarray, true: np.ndarray) -> np.ndarray:
    """(3, bin): the count, mean confidence and accuracy of the answers in each tenth of confidence that has any."""
    confidence, right = probabilities.max(1), probabilities.argmax(1) == true
    values = [np.ones(len(true)), confidence, right]
    counts, *sums = binned_statistic(confidence, values, "sum", CONFIDENCE_BINS, (0, 1)).statistic
    return np.array([counts, *(sums / counts.clip(min=1))])[:, counts > 0]


def class_metrics(probabilities: np.ndarray, chosen: np.ndarray, true: np.ndarray) -> Scores:
    confusion = confusion_matrix(true, chosen, labels=np.arange(probabilities.shape[1]))
    sizes, (counts, confidence, accuracy) = confusion.sum(1), reliability(probabilities, true)
    recall = recall_by_class(confusion.diagonal(), sizes)
    return {
        "accuracy": float(confusion.trace() / len(true)),
        "interval": wilson_interval(confusion.trace() / len(true), len(true)),
        "balanced_accuracy": float(np.mean([share for share in recall if share is not None])),
        "baseline": float(sizes.max() / len(true)),
        "recall": recall,
        "calibration_error": float(counts @ abs(confidence - accuracy) / len(true)),
        "confusion": confusion.tolist(),
    }
