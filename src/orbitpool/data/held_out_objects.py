"""Set some of a few label images aside, to score on them."""

from typing import NamedTuple

import numpy as np

from orbitpool.io.outlines.layering import NO_LABEL

SHARE = 1 / 6
LEAST_OBJECTS = 5  # With fewer to score on, or to train on, nothing is held out.
MOST_IMAGES = 24  # More would only slow the choice of the decoding.


class HeldOutPart(NamedTuple):
    hidden: np.ndarray
    """True for the pixels that training must leave out."""
    labels: np.ndarray
    """The image's labels, with all else unlabelled."""


def _strip(labels: np.ndarray) -> np.ndarray:
    """The far end of what is labelled, with whole objects: those that lie mostly in it."""
    inside = labels > 0
    if not inside.any():
        return np.zeros(labels.shape, bool)
    position = np.indices(labels.shape)[np.std(inside.nonzero(), axis=1).argmax()]
    strip = position > np.quantile(position[inside], 1 - SHARE)
    mostly = 2 * np.bincount(labels[inside], strip[inside]) > np.bincount(labels[inside])
    return np.where(inside, mostly[labels.clip(min=0)], strip)


def hold_out(planes: list[np.ndarray], origins: np.ndarray, seed: int) -> dict[int, HeldOutPart]:
    """By the index of a plane. Whole files go if there are enough with objects, and else a strip of each plane."""
    files = np.unique([origin for origin, plane in zip(origins, planes, strict=True) if plane.max() > 0])
    random = np.random.default_rng(seed)
    if len(files) * SHARE >= 1:
        chosen = random.permutation(files)[: min(round(len(files) * SHARE), MOST_IMAGES)]
        hidden = {int(k): np.ones(planes[k].shape, bool) for k in np.flatnonzero(np.isin(origins, chosen))}
    else:
        hidden = {k: _strip(plane) for k, plane in enumerate(planes)}
    parts = {k: HeldOutPart(where, np.where(where, planes[k], NO_LABEL)) for k, where in hidden.items()}
    held = sum(len(np.unique(part.labels[part.labels > 0])) for part in parts.values())
    return parts if LEAST_OBJECTS <= held <= sum(plane.max() for plane in planes) - LEAST_OBJECTS else {}
