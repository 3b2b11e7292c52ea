"""Recognise masks whose values aren't classes: instance labels, and blur."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np
from scipy import ndimage

from orbitpool.errors import InputError

T = TypeVar("T")
MAX_CLASSES = 64


def distinct(values: np.ndarray) -> np.ndarray:
    small = values.dtype in (np.uint8, np.uint16)
    return np.flatnonzero(np.bincount(values.ravel())).astype(values.dtype) if small else np.unique(values)


def class_counts(planes: Iterable[np.ndarray], classes: int) -> np.ndarray:
    """Each class's number of pixels in arrays of class numbers. Unlabelled pixels aren't counted."""
    return np.sum([np.bincount(plane.ravel(), minlength=classes)[:classes] for plane in planes], axis=0)


def evenly_spaced(items: Sequence[T], most: int) -> Sequence[T]:
    return items[:: max(1, -(-len(items) // most))]


def fullest_slice(stack: np.ndarray) -> int:
    """The slice that has the most values. The first slices of a volume are often empty."""
    return int(np.argmax([len(distinct(plane)) for plane in stack]))


def objects_are_single_blobs(masks: Iterable[tuple[np.ndarray, np.ndarray]]) -> bool:
    """Whether nearly every value is one connected area, given (height, width) masks with the values to look at."""
    blobs = [ndimage.label(mask == value, np.ones((3, 3)))[1] for mask, values in masks for value in values[:12]]
    return blobs.count(1) >= 0.8 * len(blobs)


def speckled(values: np.ndarray) -> bool:
    """Whether most values occur in scattered pixels, as around a blurred edge, and not in areas."""
    _, numbers = np.unique(values, return_inverse=True)
    corner = numbers[:-1, :-1]
    solid = (corner == numbers[1:, :-1]) & (corner == numbers[:-1, 1:])
    shares = np.bincount(corner.ravel(), solid.ravel()) / np.bincount(corner.ravel()).clip(min=1)
    return len(shares) > 0 and bool(np.median(shares) < 0.1)


def check_are_classes(
    names: list[str], masks: list[np.ndarray], each: list[np.ndarray], total: int, *, strokes: bool
) -> None:
    """Refuse masks whose values are instance labels or blur.

    `each` holds every mask's distinct values, and `total` is their number over all masks. Thin `strokes` (scribbles)
    look like blur, so they aren't tested for it.
    """
    worst = max(range(len(each)), key=lambda index: len(each[index]))
    name, found = names[worst], each[worst]
    plane = masks[worst][fullest_slice(masks[worst])]
    lossy = not strokes and len(found) > 4 and speckled(plane)
    varied = len({len(values) for values in each}) > 1 or len(found) > 16
    numbered = len(found) > 6 and varied and all(v[-1] - v[0] < 2 * len(v) for v in each)
    if not lossy and (numbered or total > MAX_CLASSES) and objects_are_single_blobs([(plane, distinct(plane)[1:])]):
        raise InputError(
            f"The mask {name} has {len(found)} values, one an object: these are instance labels. "
            f"Use --instances to tell the objects apart, --threshold 1 to make them all foreground, or --classes "
            f"{total} if they are classes."
        )
    if lossy or total > MAX_CLASSES:
        raise InputError(
            f"The mask {name} has {len(found)} values, as after JPEG compression or smooth resizing (the limit is "
            f"{MAX_CLASSES} classes). For two classes use --threshold 128; otherwise save the masks as PNG."
        )
