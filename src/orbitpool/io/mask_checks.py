"""Recognise masks whose values aren't classes: instance labels, and blur."""

import numpy as np
from scipy import ndimage

from orbitpool.errors import InputError

MAX_CLASSES = 64


def distinct(values: np.ndarray) -> np.ndarray:
    small = values.dtype in (np.uint8, np.uint16)
    return np.flatnonzero(np.bincount(values.ravel())).astype(values.dtype) if small else np.unique(values)


def _one_blob_each(values: np.ndarray) -> bool:
    blobs = [ndimage.label(values[0] == value, np.ones((3, 3)))[1] for value in distinct(values[0])[1:13]]
    return sum(count == 1 for count in blobs) >= 0.8 * len(blobs)


def _speckled(values: np.ndarray) -> bool:
    """Whether most values occur in scattered pixels, as around a blurred edge, and not in areas."""
    _, numbers = np.unique(values, return_inverse=True)
    corner = numbers[:-1, :-1]
    solid = (corner == numbers[1:, :-1]) & (corner == numbers[:-1, 1:])
    shares = np.bincount(corner.ravel(), solid.ravel()) / np.bincount(corner.ravel()).clip(min=1)
    return len(shares) > 0 and bool(np.median(shares) < 0.1)


def check_are_classes(
    names: list[str], masks: list[np.ndarray], each: list[np.ndarray], total: int, *, strokes: bool
) -> None:
    """`each` holds every mask's distinct values. Thin `strokes` look like blur, so they aren't tested for it."""
    worst = max(range(len(each)), key=lambda index: len(each[index]))
    name, found = names[worst], each[worst]
    lossy = not strokes and len(found) > 4 and _speckled(masks[worst][0])
    varied = len({len(values) for values in each}) > 1 or len(found) > 16
    numbered = (
        len(found) > 6 and varied and _one_blob_each(masks[worst]) and all(v[-1] - v[0] < 2 * len(v) for v in each)
    )
    if not lossy and (numbered or (total > MAX_CLASSES and _one_blob_each(masks[worst]))):
        raise InputError(
            f"The mask {name} has {len(found)} values, one an object: these are instance labels. "
            f"Use --threshold 1 to make every object foreground, or --classes {total} if they are classes."
        )
    if lossy or total > MAX_CLASSES:
        raise InputError(
            f"The mask {name} has {len(found)} values, as after JPEG compression or smooth resizing (the limit is "
            f"{MAX_CLASSES} classes). For two classes use --threshold 128; otherwise save the masks as PNG."
        )
