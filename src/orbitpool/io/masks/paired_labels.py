"""The class numbers of masks, checked against their images."""

from collections.abc import Iterator

import numpy as np

from orbitpool.errors import InputError
from orbitpool.io.images.sources import Images
from orbitpool.io.masks.checks import evenly_spaced
from orbitpool.io.masks.object_labels import ObjectStyle
from orbitpool.io.masks.row_order import check_row_order, mixed_pairs
from orbitpool.io.masks.sources import Masks
from orbitpool.io.masks.style import MaskStyle

COMPARED_PAIRS = 24  # This many images are enough to tell which way up the masks are.


def empty_labels(shape: tuple[int, ...], background: int | None, name: str) -> np.ndarray:
    """The class numbers of the image `name`, which has no mask."""
    if background is None:
        raise InputError(f"{name} has no mask, and no class is known to be the background. Name it with --background.")
    return np.full(shape, background, np.uint8)


def _fitting_labels(images: Images, masks: Masks, index: int, style: MaskStyle | ObjectStyle) -> np.ndarray:
    mask, name, shape = masks.picture(index), masks.name(index), images.picture(index).pixels.shape[:3]
    if (found := mask.pixels.shape[:3]) != shape:
        sizes = [" × ".join(map(str, sides[sides[0] == 1 :])) for sides in (found, shape)]
        hint = " A one-hot mask's channels must not overlap." if found[0] > 1 and found[1:] == shape[1:] else ""
        if images.picture(index).may_be_slices:
            hint = (
                " Pass --channel-axis none if the image's planes are slices, or --channel-axis 0 if they are colours."
            )
        raise InputError(f"The mask {name} is {sizes[0]}, but {images.name(index)} is {sizes[1]}.{hint}")
    return style.labels(mask, name)


def paired_labels(
    images: Images, masks: Masks, style: MaskStyle | ObjectStyle, *, background: int | None, flip: bool | None
) -> Iterator[np.ndarray]:
    """Each mask's (slice, height, width) class numbers, once it is known to fit its image.

    A missing mask is filled with `background`. Where only one of a pair is a FITS file, `flip` says whether to turn
    the mask upside down; if it is None, masks that plainly need that are refused.
    """
    mixed = mixed_pairs(images, masks)

    def compared() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for index in evenly_spaced(mixed, COMPARED_PAIRS):
            labels = _fitting_labels(images, masks, index, style)
            classes = (labels > 0).astype(np.uint8) if isinstance(style, ObjectStyle) else labels
            planes = list(zip(images.slices(index), classes, strict=True))
            yield from evenly_spaced(planes, max(3, COMPARED_PAIRS // len(mixed)))

    if mixed and flip is None:
        check_row_order(compared(), images.name(mixed[0]))
    flipped = set(mixed if flip else ())
    for index in range(len(images)):
        if masks.is_missing(index):
            yield empty_labels(images.picture(index).pixels.shape[:3], background, images.name(index))
        else:
            labels = _fitting_labels(images, masks, index, style)
            unnamed = isinstance(style, MaskStyle) and style.names is None
            if unnamed and background == 1 and masks.picture(index).object_classes is not None:
                labels = labels ^ (labels < 2)  # Outlines mark objects, which this model has as its class 0.
            yield labels[:, ::-1].copy() if index in flipped else labels
