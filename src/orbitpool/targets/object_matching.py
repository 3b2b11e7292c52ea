"""Compare predicted objects with true ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from orbitpool.targets.base import Scores

OVERLAPS = 0.5, 0.6, 0.7, 0.8, 0.9  # Of intersection over union.


class Matching(NamedTuple):
    """One image's objects. Each array of numbers is of true objects, except for `invented`."""

    true: int
    predicted: int
    overlaps: np.ndarray
    """The intersection over union of each pair that reaches 0.5."""
    merged: np.ndarray
    """Unmatched, and mostly inside a predicted object that holds most of another as well."""
    split: np.ndarray
    """Unmatched, and holding most of several predicted objects."""
    missed: np.ndarray
    """Unmatched for any other reason."""
    invented: np.ndarray
    """Predicted objects that are unmatched, and no part of a merge or a split."""

    @classmethod
    def of(cls, true: np.ndarray, predicted: np.ndarray) -> "Matching":
        """From two label images. Unmatched predictions that lie mostly on negative, unlabelled pixels don't count."""
        known, either = true.clip(min=0), (true > 0) & (predicted > 0)
        true_areas, areas = np.bincount(known.ravel()), np.bincount(predicted.ravel())
        pairs, shared = np.unique(known[either].astype(np.int64) * len(areas) + predicted[either], return_counts=True)
        real, found = np.divmod(pairs, len(areas))
        overlaps = shared / (true_areas[real] + areas[found] - shared)
        hits = np.flatnonzero(overlaps >= OVERLAPS[0])
        for side in real, found:  # An object can overlap two others by exactly a half.
            hits = hits[np.unique(side[hits], return_index=True)[1]]
        judged = 2 * np.bincount(predicted[true < 0], minlength=len(areas)) < areas
        lost = np.setdiff1d(np.flatnonzero(true_areas), np.r_[0, real[hits]])
        extra = np.setdiff1d(np.flatnonzero(judged), np.r_[0, found[hits]])
        held, holding = 2 * shared > true_areas[real], 2 * shared > areas[found]
        merging = held & (np.bincount(found[held], minlength=len(areas))[found] > 1)
        splitting = holding & (np.bincount(real[holding], minlength=len(true_areas))[real] > 1)
        merged = np.intersect1d(lost, real[merging])
        split = np.setdiff1d(np.intersect1d(lost, real[splitting]), merged)
        missed, invented = np.setdiff1d(lost, np.r_[merged, split]), np.setdiff1d(extra, found[merging | splitting])
        return cls(len(hits) + len(lost), len(hits) + len(extra), overlaps[hits], merged, split, missed, invented)


def object_scores(matchings: Sequence[Matching]) -> Scores:
    """`ap50` is TP / (TP + FP + FN) over all images at an overlap of 0.5, and `ap` its mean over `OVERLAPS`."""
    true, predicted = sum(m.true for m in matchings), sum(m.predicted for m in matchings)
    overlaps = np.concatenate([m.overlaps for m in matchings])
    hits = [int((overlaps >= least).sum()) for least in OVERLAPS]
    shares = [hit / (true + predicted - hit) if true + predicted else 1.0 for hit in hits]
    mistakes = {
        kind: sum(len(getattr(m, kind)) for m in matchings) for kind in ("missed", "merged", "split", "invented")
    }
    return {
        "ap50": shares[0],
        "ap": float(np.mean(shares)),
        "f1": 2 * shares[0] / (1 + shares[0]),
        "count_error": float(np.mean([abs(m.predicted - m.true) for m in matchings])),
        "objects": true,
        "predicted": predicted,
    } | mistakes
