"""Understand a set of training masks: their classes, their class numbers and their background."""

import warnings
from dataclasses import dataclass

import numpy as np

from orbitpool.errors import InputError
from orbitpool.io.backgrounds import find_background
from orbitpool.io.declared_labels import declared_labels
from orbitpool.io.mask_checks import class_counts
from orbitpool.io.mask_sources import Masks
from orbitpool.io.mask_values import Value
from orbitpool.io.masks import UNLABELLED, MaskStyle
from orbitpool.io.numbered_objects import check_not_numbered_objects
from orbitpool.io.paired_labels import empty_labels, paired_labels
from orbitpool.io.sources import Images


@dataclass
class TrainingMasks:
    style: MaskStyle
    labels: list[np.ndarray]
    """The (height, width) class numbers of every slice."""
    background: int | None
    guessed_from_strokes: bool
    """Whether the background is only the conventional one, because too few pixels are labelled to show it."""


def _warn_of_a_small_background(planes: list[np.ndarray], style: MaskStyle) -> None:
    counts = class_counts(planes, 2)
    if (share := counts[1] / counts.sum()) > 2 / 3:
        background, objects = style.classes.tolist()
        warnings.warn(
            f"The mask value {objects} covers {share:.0%} of the pixels, but is taken for the objects and {background} "
            "for the background. If it is the other way round, Dice will be too high: pass --background.",
            stacklevel=2,
        )


def read_training_masks(
    images: Images,
    masks: Masks,
    *,
    threshold: float | None = None,
    unlabelled: Value | None = None,
    classes: int | None = None,
    background: Value | str | None = None,
    flip: bool | None = None,
) -> TrainingMasks:
    """The options are those of `TIPoolSegmenter`."""
    drawn = [index for index in range(len(masks)) if not masks.is_missing(index)]
    if not drawn:
        raise InputError("None of the images has a mask, so there is nothing to learn.")
    declared = declared_labels(masks.items[masks.origins()[drawn[0]]])
    style = MaskStyle.learn(masks.part(drawn), threshold, unlabelled, classes, declared=declared)
    stacks = list(paired_labels(images, masks, style, background=UNLABELLED, flip=flip))
    confirmed = classes is not None or declared is not None or style.one_hot is not None
    if not confirmed and len(style.values) > 2 and style.values[0] == 0:
        check_not_numbered_objects(images, stacks, [masks.name(k) for k in range(len(masks))], len(style.values))

    planes = [plane for index in drawn for plane in stacks[index]]
    strokes = class_counts(planes, len(style.values)).sum() < 0.5 * sum(plane.size for plane in planes)
    settled = background is not None or style.instances or (declared is not None and style.values[0] == 0)
    if background is not None:
        found = style.background_class(background)
    elif settled or strokes:
        found = 0
    else:
        found = find_background(planes, style)
        if found == 0 and len(style.values) == 2:
            _warn_of_a_small_background(planes, style)
    for index in set(range(len(masks))) - set(drawn):
        stacks[index] = empty_labels(stacks[index].shape, found, images.name(index))
    guessed = bool(strokes) and not settled and len(drawn) == len(masks)
    return TrainingMasks(style, [plane for stack in stacks for plane in stack], found, guessed)
