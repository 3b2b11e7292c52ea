"""From shapes that may overlap to one number for each pixel."""

import re

import numpy as np

from orbitpool.io.outlines.coco import CROWD
from orbitpool.io.outlines.shapes import Shape, Sheet

NO_LABEL = -1
"""The number of pixels that are left out of training and scoring."""
_IGNORED = re.compile(r"_*ignored?_*\*?|unlabell?ed", re.I)
_REGION = re.compile(r"region\*?", re.I)
LEAST_ENCLOSED = 3  # A shape that may be a region is one if it holds this many others.
DOUBLED = 0.8  # A shape was drawn twice if one of its class, and of about its size, covers this share of it.


def _regions(shapes: list[Shape]) -> list[bool]:
    """Which shapes only mark the part of the image that has been labelled."""
    boxes = np.array([[(side.start, side.stop - 1) for side in shape.area.box] for shape in shapes]).reshape(-1, 2, 2)
    sizes, centres = np.array([shape.area.mask.sum() for shape in shapes]), boxes.sum(2) // 2

    def encloses(k: int) -> bool:
        within = ((boxes[k, :, 0] <= centres) & (centres <= boxes[k, :, 1])).all(1) & (4 * sizes < sizes[k])
        return shapes[k].area.mask[*(centres[within] - boxes[k, :, 0]).T].sum() >= LEAST_ENCLOSED

    return [bool(_REGION.fullmatch(s.name)) or (s.may_be_region and encloses(k)) for k, s in enumerate(shapes)]


def layered(sheet: Sheet, plane: int) -> tuple[np.ndarray, list[str]]:
    """One slice's (height, width) numbers, in which shape k has k + 1; and the classes of the regions.

    A later shape covers an earlier one, unless it is larger and would hide most of it. Where there are regions,
    the background outside them is unlabelled.
    """
    own = {k + 1: shape for k, shape in enumerate(sheet.shapes) if shape.plane in (None, plane)}
    regions = [own.pop(k) for k, is_region in zip(list(own), _regions([*own.values()]), strict=True) if is_region]
    numbers = np.full((sheet.height, sheet.width), NO_LABEL if regions else 0, np.int32)

    def paint(shape: Shape, number: int) -> None:
        numbers[shape.area.box][shape.area.mask] = number

    for region in regions:
        paint(region, 0)
    for number in sorted(own, key=lambda k: not own[k].name.startswith(CROWD)):
        paint(own[number], number)
    sizes, names = np.zeros(len(sheet.shapes) + 1), np.array(["", *(shape.name for shape in sheet.shapes)])
    sizes[list(own)] = [shape.area.mask.sum() for shape in own.values()]

    def on_top(number: int) -> np.ndarray:
        """The number at each of a shape's pixels."""
        return numbers[own[number].area.box][own[number].area.mask]

    for number in sorted(own, key=lambda k: -sizes[k]):
        if (sizes[on_top(number)] > sizes[number]).mean() > 0.5 and not own[number].name.startswith(CROWD):
            paint(own[number], number)
    for number, shape in own.items():
        window, above = numbers[shape.area.box], on_top(number).clip(min=0)
        doubled = (names[above] == shape.name) & (above != number) & (2 * sizes[above] > sizes[number])
        if _IGNORED.fullmatch(shape.name) or doubled.mean() > DOUBLED:
            window[window == number] = NO_LABEL
    return numbers, [region.name for region in regions]
