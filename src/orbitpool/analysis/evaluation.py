"""Scores of a fitted model on labelled images."""

import numpy as np

from orbitpool.analysis.invariance import invariance_error
from orbitpool.data.duplicates import fingerprint
from orbitpool.estimators.predictor import Predictor
from orbitpool.io.images.sources import ImageInput, Images
from orbitpool.runtime.progress import progress
from orbitpool.targets.base import Scores
from orbitpool.transforms import TransformSet, rotations
from orbitpool.transforms.framing import middle_of

INVARIANCE_IMAGES = 8
DENSE_PIECE = 255, 256  # A dense model's time grows with the pixels, and one odd-sized piece of a slice is enough.


def measured_invariance(model: Predictor, images: Images) -> Scores:
    """The largest change of an activation on a few images: under Φ's exact symmetries, and off the pixel grid."""
    if model.dense:
        few = Images([middle_of(images.slices(0)[0], *DENSE_PIECE)], channel_axis=-1)
    else:
        few = images.part(np.unique(np.linspace(0, len(images) - 1, INVARIANCE_IMAGES).astype(int)).tolist())
    exact = model.transforms_.symmetries
    with progress("Measuring the invariance", 1):
        return {
            "images": len(few),
            "exact": invariance_error(model, few, exact[1:]) if len(exact) > 1 else None,
            "other_angles": invariance_error(model, few, TransformSet(rotations(24)[1:4])),
        }


def training_images(model: Predictor, images: Images) -> int | None:
    """How many of the images, turned or not, are known to be training images. None if none are recorded."""
    if not (seen := set(model.fitted_.seen)):
        return None
    found = 0
    with progress("Looking for training images", len(images)) as advance:
        for index in range(len(images)):
            planes = images.slices(index) if model.dense else [images[index]]
            # Blank slices are the same in every stack, and say nothing about where they came from.
            found += any(fingerprint(plane) in seen and (plane != plane[0, 0]).any() for plane in planes)
            advance(1)
    return found


def with_checks(scores: Scores, model: Predictor, images: Images) -> Scores:
    """The scores, with what a reader needs to know about the images and the model's invariance."""
    return scores | {
        "training_images": training_images(model, images),
        "invariance": measured_invariance(model, images),
    }


def evaluate(model: Predictor, X: ImageInput, y: object) -> Scores:
    """What `orbitpool evaluate --json` prints: the target's metrics, and the measured invariance."""
    images = model.as_images(X)
    with model.working():
        return with_checks(model.measure(images, y), model, images)
