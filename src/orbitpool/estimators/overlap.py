"""How well masks agree, from a confusion matrix of (true class, predicted class)."""

import numpy as np


def dice(confusion: np.ndarray) -> np.ndarray:
    """For each class; 1 for a class that is neither present nor predicted."""
    sizes = confusion.sum(0) + confusion.sum(1)
    return np.where(sizes > 0, 2 * confusion.diagonal() / sizes.clip(min=1), 1)


def foreground_dice(confusion: np.ndarray) -> float:
    present = (confusion.sum(0) + confusion.sum(1))[1:] > 0
    return float(dice(confusion)[1:][present].mean()) if present.any() else 1.0
