"""How a model does on images that had no part in its training, and what a reader needs to judge that."""

import math
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
from pydantic import BaseModel
from scipy.stats import binomtest

from orbitpool.targets.base import TextTable


def wilson_interval(share: float, count: float) -> tuple[float, float]:
    """The 95% Wilson interval of a share of `count` trials. A fractional number of successes is rounded outward."""
    trials = round(count)
    successes = round(share * trials, 6)
    below, above = (
        binomtest(rounded(successes), trials).proportion_ci(method="wilson") for rounded in (math.floor, math.ceil)
    )
    return float(below.low), float(above.high)


def recall_by_class(hits: np.ndarray, sizes: np.ndarray) -> list[float | None]:
    return [float(hit / size) if size else None for hit, size in zip(hits, sizes, strict=True)]


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"


def _effective_size(right: np.ndarray, groups: np.ndarray) -> float:
    """How many independent images would give as much evidence: a patient's images tend to fail together.

    This is the sample size over the design effect of cluster sampling. Where that can't be measured, each
    group counts once.
    """
    groups, accuracy = np.unique(groups, return_inverse=True)[1], right.mean()
    count = int(groups.max()) + 1
    if count in (1, len(right)) or accuracy in (0, 1):
        return count
    variance = np.square(np.bincount(groups, right - accuracy)).sum() / len(right) ** 2 * count / (count - 1)
    return float(np.clip(accuracy * (1 - accuracy) / max(variance, 1e-12), count, len(right)))


class AccuracyEstimate(BaseModel):
    """Accuracy on images that had no part in training, with its 95% interval."""

    measure: ClassVar[str] = "accuracy"
    accuracy: float
    low: float
    high: float
    images: int
    baseline: float | None = None
    """The accuracy of always naming the commonest class of these images. Format 1 didn't record it."""
    recall: dict[str, float | None] = {}
    """The share of each class that was found; None for a class of which no image could be held out."""

    @classmethod
    def of(cls, true: np.ndarray, right: np.ndarray, groups: np.ndarray, classes: Sequence[object]) -> Self:
        """From each held-out image's class number, whether its answer was right, and its group."""
        sizes, hits = np.bincount(true, minlength=len(classes)), np.bincount(true, right, len(classes))
        recall = dict(zip(map(str, classes), recall_by_class(hits, sizes), strict=True))
        low, high = wilson_interval(right.mean(), _effective_size(right, groups))
        baseline = sizes.max() / len(right)
        return cls(accuracy=right.mean(), low=low, high=high, images=len(right), baseline=baseline, recall=recall)

    @property
    def left_out(self) -> list[str]:
        """The classes that the accuracy says nothing about."""
        return [name for name, recall in self.recall.items() if recall is None]

    def __str__(self) -> str:
        text = f"{self.accuracy:.1%} (95% interval {self.low:.1%} to {self.high:.1%}, {self.images} images)"
        return f"{text}, not counting {', '.join(map(repr, self.left_out))}" if self.left_out else text

    def breakdown(self) -> TextTable:
        return [("  class", "recall"), *((f"  {name}", percent(share)) for name, share in self.recall.items())]

    def notes(self) -> list[str]:
        notes = [f"Majority baseline: {percent(self.baseline)}, by always naming the commonest class."]
        if self.left_out:
            notes.append(
                f"No image of {', '.join(map(repr, self.left_out))} could be held out: that takes four images of the "
                "class, which aren't all in one group or copies of each other."
            )
        return notes


class MetricsEstimate(BaseModel):
    """A target's metrics on images that had no part in training."""

    measure: ClassVar[str] = "scores"
    scores: dict[str, float]
    images: int

    def __str__(self) -> str:
        return f"{', '.join(f'{name} {value:.4g}' for name, value in self.scores.items())} ({self.images} images)"

    def breakdown(self) -> TextTable:
        return []

    def notes(self) -> list[str]:
        return []


HeldOutEstimate = AccuracyEstimate | MetricsEstimate
