"""Understand a set of training masks: their classes, their class numbers and their background."""

import warnings
from dataclasses import dataclass

import numpy as np

from orbitpool.errors import InputError
from orbitpool.io.images.sources import Images
from orbitpool.io.masks.backgrounds import conventional_background, find_background
from orbitpool.io.masks.checks import class_counts
from orbitpool.io.masks.declared_labels import declared_labels
from orbitpool.io.masks.drawn_classes import BACKGROUND
from orbitpool.io.masks.numbered_objects import check_not_numbered_objects
from orbitpool.io.masks.paired_labels import empty_labels, paired_labels
from orbitpool.io.masks.sources import Masks
from orbitpool.io.masks.style import UNLABELLED, MaskStyle
from orbitpool.io.masks.values import Value


@dataclass
class TrainingMasks:
    """The training masks as class numbers, with their encoding and their background class."""

    style: MaskStyle
    labels: list[np.ndarray]
    """The (height, width) class numbers of every slice."""
    background: int | None
    guessed_from_strokes: bool
    """Whether the background is only the conventional one, because too few pixels are labelled to show it."""


def _warn_if_doubtful(planes: list[np.ndarray], style: MaskStyle, background: int) -> None:
    """Warn if the background of two classes is uncertain: dense white objects can look like black ones on white."""
    counts = class_counts(planes, 2)
    share = counts[background] / counts.sum()
    if share < (1 / 3 if background == conventional_background(style) else 0.85):
        warnings.warn(
            f"The mask value {style.classes[background].tolist()} covers {share:.0%} of the pixels, and is taken for "
            "the background, which Dice leaves out. If it marks the objects, name the other value with --background.",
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
    """Read and check the masks, and find their background. The options are those of `TIPoolSegmenter`."""
    drawn = [index for index in range(len(masks)) if not masks.is_missing(index)]
    if not drawn:
        raise InputError("None of the images has a mask, so there is nothing to learn.")
    declared = declared_labels(masks.items[masks.origins()[drawn[0]]])
    style = MaskStyle.learn(masks.part(drawn), threshold, unlabelled, classes, declared=declared)
    stacks = list(paired_labels(images, masks, style, background=UNLABELLED, flip=flip))
    confirmed = classes is not None or declared is not None or style.one_hot is not None or style.names is not None
    if not confirmed and len(style.values) > 2 and style.values[0] == 0:
        check_not_numbered_objects(images, stacks, [masks.name(k) for k in range(len(masks))], len(style.values))

    planes = [plane for index in drawn for plane in stacks[index]]
    strokes = class_counts(planes, len(style.values)).sum() < 0.5 * sum(plane.size for plane in planes)
    settled = background is not None or style.instances or (declared is not None and style.values[0] == 0)
    if background is None and style.names is not None:
        found, settled = (0 if style.names[0] == BACKGROUND else None), True
    elif background is not None:
        found = style.background_class(background)
    elif settled or strokes:
        found = 0
    else:
        found = find_background(planes, style)
        if found is not None and len(style.values) == 2:
            _warn_if_doubtful(planes, style, found)
    for index in set(range(len(masks))) - set(drawn):
        stacks[index] = empty_labels(stacks[index].shape, found, images.name(index))
    guessed = bool(strokes) and not settled and len(drawn) == len(masks)
    return TrainingMasks(style, [plane for stack in stacks for plane in stack], found, guessed)
