"""The classes of drawn shapes, as class numbers."""

import re
from collections.abc import Sequence

import numpy as np

from orbitpool.errors import InputError
from orbitpool.io.images.picture import Picture
from orbitpool.io.outlines.coco import CROWD

BACKGROUND = "background"


def tidy_class(name: str) -> str:
    name = name.removeprefix(CROWD).strip()
    return BACKGROUND if re.fullmatch(r"_*background_*", name, re.I) else name


def class_names(pictures: Sequence[Picture], *, only_drawn: bool) -> list[str]:
    """The background first, unless only what is drawn counts and it isn't; then the other classes in order."""
    found = {
        tidy_class((picture.object_classes or ())[number - 1])
        for picture in pictures
        for number in np.unique(picture.pixels[picture.pixels > 0])
    }
    return [BACKGROUND] * (BACKGROUND in found or not only_drawn) + sorted(found - {BACKGROUND})


def drawn_classes(picture: Picture, name: str, names: list[str] | None, undrawn: int, unlabelled: int) -> np.ndarray:
    """(slice, height, width) class numbers. A model whose two classes have no `names` takes every shape as class 1."""
    numbers, table = picture.pixels[..., 0], np.zeros(len(picture.object_classes or ()) + 2, np.uint8)
    table[0], table[-1] = undrawn, unlabelled
    for number in np.unique(numbers[numbers > 0]):
        own = tidy_class((picture.object_classes or ())[number - 1])
        if names is not None and own not in names:
            raise InputError(f"{name} has the class {own!r}, which the training masks don't.")
        table[number] = own != BACKGROUND if names is None else names.index(own)
    return table[numbers]
