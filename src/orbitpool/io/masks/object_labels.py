"""Label images, as users keep them, turned into one number for each object."""

from dataclasses import dataclass

import numpy as np
from skimage.measure import label as connected_areas

from orbitpool.errors import InputError
from orbitpool.io.images.picture import Picture
from orbitpool.io.masks.checks import speckled
from orbitpool.io.masks.drawn_classes import BACKGROUND, tidy_class
from orbitpool.io.masks.values import PACK, Value, pixel_values, stored_value
from orbitpool.io.outlines.coco import CROWD
from orbitpool.io.outlines.layering import NO_LABEL

# Values are colours or classes, not objects, if on average each has more connected areas than this, or lies in more
# separate clumps than this. An object that another one crosses has several areas, but they are all in one clump.
MOST_AREAS, MOST_CLUMPS = 3, 1.5


@dataclass(frozen=True)
class ObjectStyle:
    unlabelled: Value | None = None

    def labels(self, picture: Picture, name: str) -> np.ndarray:
        """(slice, height, width): 0 for the background, `NO_LABEL`, and in each slice the objects from 1 on."""
        values, packed = pixel_values(picture, name, indices=picture.palette is not None)
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise InputError(f"The mask {name} holds NaN.")
        left_out = values < 0
        if self.unlabelled is not None:
            left_out |= values == stored_value(self.unlabelled, "unlabelled", picture.palette, packed)
        if picture.object_classes is not None:
            numbered = list(enumerate(picture.object_classes, 1))
            left_out |= np.isin(values, [number for number, own in numbered if own.startswith(CROWD)])
            values = values * ~np.isin(values, [number for number, own in numbered if tidy_class(own) == BACKGROUND])
        on_white = packed and values.min() > 0
        values = np.where(left_out | (values == on_white * 255 * PACK.sum()), 0, values)
        drawn = picture.object_classes is not None
        return np.where(left_out, NO_LABEL, np.stack([_numbered(plane, name, drawn) for plane in values]))


def _numbered(values: np.ndarray, name: str, drawn: bool) -> np.ndarray:
    inside, numbers = values != 0, np.zeros(values.shape, np.int32)
    found, ranks = np.unique(values[inside], return_inverse=True)
    numbers[inside] = ranks + 1
    if drawn:
        return numbers
    if len(found) > 4 and speckled(numbers):
        raise InputError(
            f"The mask {name} has {len(found)} values in scattered pixels, as after JPEG compression or smooth "
            "resizing. Save label images as PNG or TIFF, and resize them without interpolation."
        )
    areas, count = connected_areas(numbers, return_num=True)
    clumps = np.unique(connected_areas(inside)[inside] * len(found) + ranks)
    if count <= MOST_AREAS * len(found) and len(clumps) <= MOST_CLUMPS * len(found):
        return numbers
    return areas.astype(np.int32)
