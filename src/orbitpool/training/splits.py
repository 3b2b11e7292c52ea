"""Holding images out so that the estimate is honest: groups and duplicates stay on one side."""

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from orbitpool.errors import InputError
from orbitpool.training.duplicates import components

HELD_SHARE, HELD_MOST = 0.2, 1000


def bundles(*keys: np.ndarray | None) -> np.ndarray:
    """Number the images so that any two that share a value of any key get one number."""
    if len({len(key) for key in keys if key is not None}) > 1:
        raise InputError("There must be one group for each image.")
    try:
        given = [np.unique(np.ravel(key), return_inverse=True, return_index=True) for key in keys if key is not None]
    except TypeError:
        raise InputError("The groups must be all names or all numbers, with none missing.") from None
    firsts = np.concatenate([first[inverse] for _, first, inverse in given])
    count = len(firsts) // len(given)
    return components(np.stack([np.arange(len(firsts)) % count, firsts]), count)


def hold_out(labels: np.ndarray, bundle: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A mask of about a fifth of each class, in whole bundles. A class of under four images gives none."""
    counts = np.bincount(labels)
    share = min(HELD_SHARE, HELD_MOST / len(labels))
    order = np.argsort(bundle, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(bundle[order])) + 1)
    held, taken = np.zeros(len(labels), bool), np.zeros_like(counts)
    wanted = np.floor(counts * share + 0.3)
    # Large groups may not fit a fifth: then a class that has nothing yet may give up to half.
    for limit in wanted, np.where(wanted > 0, counts // 2, 0):
        for index in random.permutation(len(members)):
            rows = members[index]
            extra = np.bincount(labels[rows], minlength=len(counts))
            needed = limit is wanted or (extra[taken < wanted / 2] > 0).any()
            if needed and not held[rows[0]] and (taken + extra <= limit).all():
                held[rows], taken = True, taken + extra
        if (taken >= wanted / 2).all():
            break
    return held


def wilson(right: float, count: float) -> tuple[float, float]:
    """The 95% Wilson interval of an accuracy."""
    z, share = 1.96, right / count
    middle, half = share + z * z / (2 * count), z * (share * (1 - share) / count + (z / (2 * count)) ** 2) ** 0.5
    low, high = (round((middle + sign * half) / (1 + z * z / count), 12) + 0.0 for sign in (-1, 1))
    return low, high


def folds(labels: np.ndarray, bundle: np.ndarray, count: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """(training rows, held-out rows) of each fold: stratified, and in whole bundles."""
    most = min(np.bincount(labels).max(), bundle.max() + 1)
    if not 2 <= count <= most:
        raise InputError(f"These images and groups allow from 2 to {most} folds, not {count}.")
    if bundle.max() + 1 == len(bundle):
        return list(StratifiedKFold(count, shuffle=True, random_state=seed).split(labels, labels))
    splits = StratifiedGroupKFold(count, shuffle=True, random_state=seed).split(labels, labels, bundle)
    return [(taught, hidden) for taught, hidden in splits if len(hidden)]
