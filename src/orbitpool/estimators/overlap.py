"""How well masks agree, from a confusion matrix of (true class, predicted class)."""

import numpy as np


def dice(confusion: np.ndarray) -> np.ndarray:
    """For each class; 1 for a class that is neither present nor predicted."""
    sizes = confusion.sum(0) + confusion.sum(1)
    return np.where(sizes > 0, 2 * confusion.diagonal() / sizes.clip(min=1), 1)


def foreground_dice(confusion: np.ndarray, background: int | None = 0) -> float:
    """The mean over the classes that are present or predicted, apart from the class `background` if there is one."""
    scored = confusion.sum(0) + confusion.sum(1) > 0
    if background is not None:
        scored[background] = False
    return float(dice(confusion)[scored].mean()) if scored.any() else 1.0
