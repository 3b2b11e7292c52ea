"""Recognise masks that are upside down because only one of an image and its mask is a FITS file.

FITS stores the bottom row first, and is turned upright when it is read. A mask that was made from the array as it is
stored then no longer fits, while one that was painted in a viewer does.
"""

import os
from collections.abc import Iterable

import numpy as np
from scipy import ndimage

from orbitpool.errors import InputError
from orbitpool.io.images.reading import is_fits
from orbitpool.io.images.sources import Images
from orbitpool.io.masks.style import UNLABELLED

COMPARED_SIDE = 512  # Larger images are subsampled to at most this side for the comparison.
# Noise explains about one pixel's worth of variance for each class, so a gain of this many is significant.
CHANCE_MARGIN = 50


def _is_fits(item: object) -> bool:
    return isinstance(item, str | os.PathLike) and is_fits(item)


def mixed_pairs(images: Images, masks: Images) -> list[int]:
    """The pairs of which exactly one is a FITS file."""
    items = ((images.items[a], masks.items[b]) for a, b in zip(images.origins(), masks.origins(), strict=True))
    return [k for k, (image, mask) in enumerate(items) if mask is not None and _is_fits(image) != _is_fits(mask)]


def _explained(values: np.ndarray, labels: np.ndarray) -> float:
    """The share of the values' variance that lies between the classes, times the number of pixels."""
    used = (labels != UNLABELLED) & np.isfinite(values)
    values, labels = values[used], labels[used]
    if not len(values) or not values.var():
        return 0
    sums, sizes = np.bincount(labels, values - values.mean()), np.bincount(labels).clip(min=1)
    return float((sums**2 / sizes).sum() / values.var())


def _fit_both_ways(image: np.ndarray, labels: np.ndarray) -> list[float]:
    """How well the labels explain the image's brightness, detail and edges: as they are, and upside down."""
    step = -(-max(labels.shape) // COMPARED_SIDE)
    with np.errstate(invalid="ignore"):
        brightness = image[::step, ::step].mean(-1, dtype=np.float64)
        detail = brightness - ndimage.gaussian_filter(brightness, 3)
        edges = ndimage.gaussian_gradient_magnitude(brightness, 0.7)

    def fit(classes: np.ndarray) -> float:
        outlines = np.where(classes == UNLABELLED, classes, ndimage.morphological_gradient(classes, 3) > 0)
        return sum(_explained(values, classes) for values in (brightness, detail, edges)) + _explained(edges, outlines)

    return [fit(rows[::step, ::step]) for rows in (labels, labels[::-1])]


def check_row_order(pairs: Iterable[tuple[np.ndarray, np.ndarray]], name: str) -> None:
    """Refuse masks that clearly fit their images better upside down.

    `pairs` holds (height, width, channel) images with their class numbers, and `name` is one image's name.
    """
    given, flipped = np.array([_fit_both_ways(image, labels) for image, labels in pairs]).T
    wins, losses = (flipped > given).sum(), (flipped < given).sum()
    margin = 1.2 + 3 / max(wins, 1) ** 1.5  # The fewer the images, the likelier they favour the wrong way by accident.
    if wins >= 4 * losses and flipped.sum() > margin * given.sum() + CHANCE_MARGIN:
        raise InputError(
            f"The masks fit {name} and the other images better upside down. The row order of FITS is from the bottom "
            "up, so it is read as viewers show it, not as astropy's array. Pass --flip-masks (flip_masks=True) to "
            "turn the masks over, or --no-flip-masks if they are right."
        )
