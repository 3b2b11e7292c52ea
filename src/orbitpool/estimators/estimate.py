"""Accuracy on images that had no part in training, and what a reader needs to judge it."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel

from orbitpool.training.splits import wilson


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


class Estimate(BaseModel):
    """Accuracy on images that had no part in training, with its 95% interval."""

    accuracy: float
    low: float
    high: float
    images: int
    baseline: float | None = None
    """The accuracy of always naming the commonest class of these images. Format 1 didn't record it."""
    recall: dict[str, float | None] = {}
    """The share of each class that was found; None for a class of which no image could be held out."""

    @classmethod
    def of(cls, true: np.ndarray, right: np.ndarray, groups: np.ndarray, classes: Sequence[object]) -> Self | None:
        """From each held-out image's class number, whether its answer was right, and its group."""
        if not len(right):
            return None
        sizes, hits = np.bincount(true, minlength=len(classes)), np.bincount(true, right, len(classes))
        recall = {str(name): hit / size if size else None for name, hit, size in zip(classes, hits, sizes, strict=True)}
        size = _effective_size(right, groups)
        low, high = wilson(right.mean() * size, size)
        baseline = sizes.max() / len(right)
        return cls(accuracy=right.mean(), low=low, high=high, images=len(right), baseline=baseline, recall=recall)

    @property
    def left_out(self) -> list[str]:
        """The classes that the accuracy says nothing about."""
        return [name for name, recall in self.recall.items() if recall is None]

    def __str__(self) -> str:
        text = f"{self.accuracy:.1%} (95% interval {self.low:.1%} to {self.high:.1%}, {self.images} images)"
        return f"{text}, not counting {', '.join(map(repr, self.left_out))}" if self.left_out else text
