"""Checks of Φ against the training images, before any training."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from orbitpool.errors import InputError
from orbitpool.transforms import Member, TransformSet
from orbitpool.transforms.framing import rescale
from orbitpool.transforms.members import Custom
from orbitpool.transforms.warps import apply_steps

SAMPLE_IMAGES, THUMBNAIL_SIDE = 1500, 16  # The check compares at most this many images, as thumbnails of this side.


def _confusions(thumbnails: Tensor, labels: Tensor, groups: Tensor, members: list[Member]) -> Tensor:
    """The (class, class) confusion matrix of a nearest-neighbour classifier that tries each of the members."""
    flat, classes = thumbnails.flatten(1), int(labels.max()) + 1
    distances = torch.full((len(flat), len(flat)), torch.inf)
    for member in members:
        distances = distances.minimum(torch.cdist(flat, TransformSet([member])(thumbnails)[0].flatten(1)))
    # An image's duplicates would be trivial matches, so they are left out unless their label differs.
    distances[(groups[:, None] == groups) & (labels[:, None] == labels)] = torch.inf
    counts = (labels * classes + labels[distances.argmin(1)]).bincount(minlength=classes**2).view(classes, classes)
    return counts.float()


def _erased_pair(
    images: Tensor, labels: Tensor, groups: Tensor, transforms: TransformSet
) -> tuple[int, int, str] | None:
    """Two classes that are clearly easier to tell apart upright than under Φ, and the part of Φ to blame."""
    thumbnails = rescale(images.float(), THUMBNAIL_SIDE, THUMBNAIL_SIDE / images.shape[-1], "reflect")
    sizes = labels.bincount()[:, None] + labels.bincount()
    turns = [member for member in transforms if member.exact]
    upright = _confusions(thumbnails, labels, groups, [Member()])
    # Only classes that raw pixels can recognise are judged, which rules out textures.
    known = upright.diagonal() > 0.7 * upright.sum(1)
    upright = (upright + upright.T).fill_diagonal_(0)
    suspects = {"rotations": [m for m in turns if not m.turn.mirror], "flips": turns}
    for part, members in suspects.items():
        turned = _confusions(thumbnails, labels, groups, [Member(), *members])
        turned = (turned + turned.T).fill_diagonal_(0)
        extra = turned - upright
        clear = (turned > 4 * upright) & (extra > 3 * (turned + upright).sqrt()) & (extra > 0.04 * sizes)
        if (clear := clear & known & known[:, None]).any():
            return *divmod(int((extra * clear).argmax()), len(sizes)), part
    return None


def check_customs(transforms: TransformSet, images: Tensor) -> None:
    """Refuse a custom function that changes the size of these images or gives values that aren't finite."""
    for step in {step for member in transforms for step in member.steps if isinstance(step, Custom)}:
        result = apply_steps(images, [step], "reflect")
        if result.shape != images.shape or not result.isfinite().all():
            raise InputError(
                f"custom({step.name}) must keep the image's size and give finite values. "
                "It gets standardised pixels, which can be negative."
            )


def check_transforms(
    transforms: TransformSet,
    framed: Callable[[list[int]], Tensor],
    labels: np.ndarray,
    groups: np.ndarray,
    names: Sequence[object] | None,
) -> None:
    """Refuse unusable custom functions, and warn if Φ erases a difference, as a half turn does to 6 and 9.

    `labels` are class numbers, and `names` the classes. Without `names`, only the custom functions are checked.
    """
    if len(transforms) == 1 and transforms.built_in:
        return
    rows = np.linspace(0, len(labels) - 1, min(len(labels), SAMPLE_IMAGES)).astype(int)
    images = framed(rows.tolist())
    check_customs(transforms, images[:8].float())
    if names is None:
        return
    if found := _erased_pair(images, torch.from_numpy(labels[rows]), torch.from_numpy(groups[rows]), transforms):
        first, second, part = found
        remedy = "--no-flips" if part == "flips" else "--rotations 1, or --max-angle"
        warnings.warn(
            f"The {part} erase much of what separates {names[first]!r} from {names[second]!r}. If orientation "
            f"matters here, use {remedy} (in Python, change `transforms`).",
            stacklevel=3,
        )
