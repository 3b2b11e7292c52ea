"""Recognise instance labels with only a few objects a mask, which could be mistaken for a few classes.

A class may well be one blob in every image too. What sets numbered objects apart is that their numbers say nothing
about how they look, so the images are examined along with the masks.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, stats

from orbitpool.errors import InputError
from orbitpool.io.images.sources import Images
from orbitpool.io.masks.checks import evenly_spaced, fullest_slice, objects_are_single_blobs
from orbitpool.io.masks.style import UNLABELLED

EXAMINED_PLANES = 40  # About this many masks are examined.
SHAPE_FEATURES = 3  # The last features are the area, elongation and compactness.
SIGNIFICANCE = 0.001  # For each of about ten features, so that one set of objects in a hundred passes for classes.


@dataclass
class _Blobs:
    """The blobs of one mask, with a row for each."""

    numbers: np.ndarray
    features: np.ndarray
    """Colour, texture, contact with the background, size and shape, minus their means in this image."""
    centres: np.ndarray
    """The centroids, as fractions of the image's height and width."""
    unlikeness: float
    """The spread of the blobs' brightness, as a share of their contrast with the background."""


def _measure(image: np.ndarray, labels: np.ndarray, numbers: np.ndarray) -> _Blobs:
    image = np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0)
    grey, background = image.mean(-1), labels == 0
    roughness, by_background = np.abs(ndimage.laplace(grey)), ndimage.binary_dilation(background)
    colours, features, centres = [], [], []
    for number in numbers:
        blob = labels == number
        points, outline = np.argwhere(blob), blob & ~ndimage.binary_erosion(blob)
        short, long = np.linalg.eigvalsh(np.cov(points.T, bias=True)) + 1 / 12  # A pixel's own variance is 1/12.
        colours.append(image[blob].mean(0))
        texture = grey[blob].std(), roughness[blob].mean()
        shape = np.log([len(points), long / short, len(points) / np.sqrt(long * short)])
        tint = np.resize(colours[-1] - colours[-1].mean(), 3)
        features.append([colours[-1].mean(), *tint, *texture, by_background[outline].mean(), *shape])
        centres.append(points.mean(0) / labels.shape)
    contrast = np.linalg.norm(np.mean(colours, 0) - image[background].mean(0)) if background.any() else 0
    spread = np.linalg.norm(np.std(colours, 0))
    unlikeness = float(spread / contrast) if contrast else np.inf
    return _Blobs(numbers, features - np.mean(features, 0), np.array(centres), unlikeness)


def _scatter_within(numbers: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each column's sum of squares about the mean of the rows that have the same number."""
    groups = [values[numbers == number] for number in np.unique(numbers)]
    return np.sum([len(group) * group.var(0) for group in groups], axis=0)


def _dependence_on_number(masks: list[_Blobs]) -> np.ndarray:
    """The share of each feature's variance that the numbers explain, or 0 where that could be chance."""
    numbers, features = np.concatenate([m.numbers for m in masks]), np.concatenate([m.features for m in masks])
    between = len(np.unique(numbers)) - 1  # These are the degrees of freedom of an analysis of variance.
    within = len(numbers) - len(masks) - between
    if within < 1:
        return np.zeros(features.shape[1])
    left = (_scatter_within(numbers, features) + 1e-9) / ((features**2).sum(0) + 1e-9)
    significant = stats.beta.cdf(left, within / 2, between / 2) < SIGNIFICANCE
    return significant * (1 - left * (within + between) / within)


def _are_numbered_objects(masks: list[_Blobs], present: list[np.ndarray]) -> bool:
    """Whether the masks' numbers identify objects rather than classes.

    `masks` are those with several blobs, and `present` holds the numbers in every mask that has any.
    """
    numbers, centres = np.concatenate([m.numbers for m in masks]), np.concatenate([m.centres for m in masks])
    dependence, different = _dependence_on_number(masks), len(np.unique(numbers))
    repeats = len(numbers) - different
    counts = {len(found) for found in present}
    if repeats >= 4 and len(counts) >= 3 and all(found[-1] == len(found) for found in present):
        # Each mask counts from 1 up to a number of its own. Some programs count in order of size, so that is no guide.
        return bool(dependence[:-SHAPE_FEATURES].max() < 0.6)
    if repeats > 0 and (_scatter_within(numbers, centres) / repeats < 0.12**2).all():
        return False  # Organs can look alike, as the two lungs do, but each keeps to its own place.
    if different > 6 and repeats >= 12 and len(numbers) >= 3 * len(masks):
        return bool(dependence.max() < 0.4)  # With this many blobs, true classes would show a stronger dependence.
    alike = np.median([mask.unlikeness for mask in masks]) < 0.15
    return bool(alike and not dependence.any() and (repeats >= 4 or different >= 5))


def check_not_numbered_objects(images: Images, stacks: list[np.ndarray], names: list[str], classes: int) -> None:
    """Refuse masks that number objects rather than classes.

    `stacks` holds each image's (slice, height, width) class numbers, and `names` the masks' names.
    """
    # Neighbouring slices show the same objects, which would make the numbers seem to mean something.
    places = [(index, fullest_slice(stacks[index])) for index in evenly_spaced(range(len(stacks)), EXAMINED_PLANES)]
    if len(stacks) < 3:
        places = [(k, z) for k, stack in enumerate(stacks) for z in evenly_spaced(range(len(stack)), EXAMINED_PLANES)]
    present = {(k, z): np.setdiff1d(stacks[k][z], [0, UNLABELLED]) for k, z in places}
    several = [place for place, numbers in present.items() if len(numbers) > 1]
    if not several or not objects_are_single_blobs((stacks[k][z], present[k, z]) for k, z in several):
        return
    masks = [_measure(images.slices(k)[z], stacks[k][z], present[k, z]) for k, z in several]
    if _are_numbered_objects(masks, [numbers for numbers in present.values() if len(numbers)]):
        raise InputError(
            f"The mask {names[several[0][0]]} and the others have one value an object, and the objects look alike: "
            f"these are instance labels. Use --instances to tell the objects apart, --threshold 1 to make them all "
            f"foreground, or --classes {classes} "
            "if they are classes."
        )
