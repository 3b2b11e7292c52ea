"""Validation splits that don't leak: each group, and each set of duplicates, stays on one side."""

from typing import NamedTuple, Self

import numpy as np
import torch
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold
from torch import Tensor

from orbitpool.data.duplicates import components
from orbitpool.errors import InputError

# The validation set is this share of the images, but at most about this many.
VALIDATION_SHARE, MAX_VALIDATION_IMAGES = 0.2, 1000


class Split(NamedTuple):
    """The indices of the training images, of the validation images, and of both."""

    training: Tensor
    validation: Tensor
    everything: Tensor

    @classmethod
    def of(cls, held_out: np.ndarray) -> Self:
        everything, mask = torch.arange(len(held_out)), torch.from_numpy(held_out)
        return cls(everything[~mask], everything[mask], everything)


def merge_groups(*keys: np.ndarray | None) -> np.ndarray:
    """Number the images so that any two that share a value of any key, such as a patient, get one number."""
    if len({len(key) for key in keys if key is not None}) > 1:
        raise InputError("There must be one group for each image.")
    try:
        given = [np.unique(np.ravel(key), return_inverse=True, return_index=True) for key in keys if key is not None]
    except TypeError:
        raise InputError("The groups must be all names or all numbers, with none missing.") from None
    firsts = np.concatenate([first[inverse] for _, first, inverse in given])
    count = len(firsts) // len(given)
    return components(np.stack([np.arange(len(firsts)) % count, firsts]), count)


def hold_out(strata: np.ndarray, groups: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A mask of the validation images: about a fifth of each stratum that has four or more, in whole groups."""
    counts = np.bincount(strata)
    share = min(VALIDATION_SHARE, MAX_VALIDATION_IMAGES / len(strata))
    order = np.argsort(groups, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    held, taken = np.zeros(len(strata), bool), np.zeros_like(counts)
    wanted = np.floor(counts * share + 0.3)
    # Large groups may not fit in a fifth. A second pass lets strata that are still short give up to half.
    for limit in wanted, np.where(wanted > 0, counts // 2, 0):
        for index in random.permutation(len(members)):
            rows = members[index]
            extra = np.bincount(strata[rows], minlength=len(counts))
            needed = limit is wanted or (extra[taken < wanted / 2] > 0).any()
            if needed and not held[rows[0]] and (taken + extra <= limit).all():
                held[rows], taken = True, taken + extra
        if (taken >= wanted / 2).all():
            break
    return held


def balanced_sample(rows: Tensor, strata: Tensor, limit: int) -> Tensor:
    """Up to `limit` of `rows`, taken from each stratum in turn. The limit is raised to allow two a stratum."""
    rows = rows[torch.randperm(len(rows))]
    rows = rows[strata[rows].argsort(stable=True)]
    counts = strata[rows].bincount()
    place = torch.arange(len(rows)) - (counts.cumsum(0) - counts)[strata[rows]]
    return rows[place.argsort(stable=True)[: max(limit, 2 * len(counts))]].sort().values


def folds(strata: np.ndarray, groups: np.ndarray, count: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The (training rows, validation rows) of each cross-validation fold, stratified and in whole groups."""
    most = min(np.bincount(strata).max(), groups.max() + 1)
    if not 2 <= count <= most:
        raise InputError(f"These images and groups allow from 2 to {most} folds, not {count}.")
    if groups.max() + 1 == len(groups):
        return list(StratifiedKFold(count, shuffle=True, random_state=seed).split(strata, strata))
    splits = StratifiedGroupKFold(count, shuffle=True, random_state=seed).split(strata, strata, groups)
    return [(training, validation) for training, validation in splits if len(validation)]
