"""Scores of a fitted model on labelled images, and cross-validation."""

import warnings
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from sklearn.base import clone

from orbitpool.errors import InputError
from orbitpool.estimators.classifying import ImageClassifier
from orbitpool.estimators.estimate import Estimate
from orbitpool.estimators.invariance import invariance_error
from orbitpool.estimators.overlap import dice, foreground_dice
from orbitpool.estimators.segmenter import TIPoolSegmenter
from orbitpool.io.sources import Images
from orbitpool.training import splits
from orbitpool.training.devices import one_at_a_time
from orbitpool.training.duplicates import DuplicateFinder, fingerprint
from orbitpool.training.torch_state import torch_defaults
from orbitpool.transforms import TransformSet, rotations

INVARIANCE_IMAGES, BINS = 8, 10


def class_numbers(model: ImageClassifier, labels: Any) -> np.ndarray:
    """Each label's place in `classes_`. Labels are matched by name, so the folder "7" is the class 7."""
    places = {str(name): place for place, name in enumerate(model.classes_)}
    if model.classes_.dtype.kind == "f":
        places |= {name.removesuffix(".0"): place for name, place in places.items()}
    names = [str(label) for label in np.ravel(labels)]
    if unknown := [name for name in names if name not in places]:
        raise InputError(f"The model has no class {unknown[0]!r}. Its classes are {', '.join(list(places)[:20])}.")
    return np.array([places[name] for name in names])


def reliability(probabilities: np.ndarray, true: np.ndarray) -> np.ndarray:
    """(3, bin): the count, mean confidence and accuracy of the answers in each tenth of confidence."""
    confidence, right = probabilities.max(1), probabilities.argmax(1) == true
    bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
    counts = np.bincount(bins, minlength=BINS)
    return np.stack([counts, *(np.bincount(bins, values, BINS) / counts.clip(min=1) for values in (confidence, right))])


def classifier_scores(probabilities: np.ndarray, true: np.ndarray, classes: np.ndarray) -> dict[str, Any]:
    count = len(classes)
    confusion = np.bincount(true * count + probabilities.argmax(1), minlength=count**2).reshape(count, count)
    sizes, (counts, confidence, accuracy) = confusion.sum(1), reliability(probabilities, true)
    return {
        "images": len(true),
        "accuracy": float(confusion.trace() / len(true)),
        "interval": splits.wilson(int(confusion.trace()), len(true)),
        "balanced_accuracy": float((confusion.diagonal()[sizes > 0] / sizes[sizes > 0]).mean()),
        "baseline": float(sizes.max() / len(true)),
        "recall": [
            float(hits / size) if size else None for hits, size in zip(confusion.diagonal(), sizes, strict=True)
        ],
        "calibration_error": float(counts @ abs(confidence - accuracy) / len(true)),
        "classes": classes.tolist(),
        "confusion": confusion.tolist(),
    }


def segmenter_scores(confusions: np.ndarray, classes: np.ndarray, background: int | None) -> dict[str, Any]:
    confusion = confusions.sum(0)
    overlap, accuracy = dice(confusion), float(confusion.trace() / max(1, confusion.sum()))
    return {
        "images": len(confusions),
        "dice": foreground_dice(confusion, background),
        "background": None if background is None else classes[background].tolist(),
        "accuracy": accuracy,
        "pixel_error": 1 - accuracy,
        "classes": classes.tolist(),
        "dice_by_class": overlap.tolist(),
        "iou_by_class": (overlap / (2 - overlap)).tolist(),
        "confusion": confusion.tolist(),
    }


def measured_invariance(model: Any, images: Images) -> dict[str, Any]:
    """The largest change of a probability on a few images: under Φ's exact symmetries, and off the grid."""
    segmenting = isinstance(model, TIPoolSegmenter)
    rows = np.unique(np.linspace(0, len(images) - 1, 1 if segmenting else INVARIANCE_IMAGES).astype(int))
    few = images.part(rows.tolist())
    if segmenting:  # A piece of one slice is enough, and a segmenter's time grows with the pixels.
        few = Images([few.slices(0)[0, :255, :256]])
    exact = model.transforms_.symmetries
    return {
        "images": len(few),
        "exact": invariance_error(model, few, exact[1:]) if len(exact) > 1 else None,
        "other_angles": invariance_error(model, few, TransformSet(rotations(24)[1:4])),
    }


def training_images(model: Any, images: Images) -> int | None:
    """How many of the images, turned or not, the model was trained on. None if its file doesn't record them."""
    if not (seen := set(model.fitted_.seen)):
        return None
    stacks = (
        map(images.slices, range(len(images)))
        if isinstance(model, TIPoolSegmenter)
        else ([image] for _, image in images.read())
    )
    # Blank slices are the same in every stack, and say nothing about where they came from.
    return sum(any(fingerprint(plane) in seen and (plane != plane[0, 0]).any() for plane in stack) for stack in stacks)


@torch_defaults()
def evaluate(model: ImageClassifier | TIPoolSegmenter, X: Any, y: Any) -> dict[str, Any]:
    """What `orbitpool evaluate --json` prints: scores, the confusion matrix, and the measured invariance."""
    images = model._images(X)
    if isinstance(model, TIPoolSegmenter):
        scores = segmenter_scores(model.confusions(images, y), model.classes_, model.background_)
    else:
        true = class_numbers(model, y)
        if len(true) != len(images):
            raise InputError(f"There are {len(images)} images but {len(true)} labels.")
        scores = classifier_scores(model.predict_proba(images), true, model.classes_)
    return scores | {
        "training_images": training_images(model, images),
        "invariance": measured_invariance(model, images),
    }


@one_at_a_time
def _fold(model: ImageClassifier, taught: Images, labels: np.ndarray, groups: np.ndarray, hidden: Images) -> np.ndarray:
    return model.fit(taught, labels, groups=groups).predict(hidden)


@torch_defaults()
def cross_validate(
    model: ImageClassifier, X: Any, y: Any, *, folds: int = 5, groups: Any = None, n_jobs: int | None = None
) -> Estimate:
    """Accuracy over all images, each predicted by a copy of `model` that never saw it, its group or its duplicates.

    The folds run through joblib, so `joblib.parallel_config` can send them to a cluster.
    """
    if not isinstance(model, ImageClassifier):
        raise InputError("cross_validate takes a classifier. For a segmenter, use scikit-learn's cross_val_score.")
    images, y = clone(model)._images(X, fitting=True), np.asarray(y)
    (labels, classes), y, duplicates = model._encode(y, len(images)), y.ravel(), DuplicateFinder()
    for _, image in images.read():
        duplicates.add(image)
    bundle = splits.bundles(duplicates.originals(labels), groups)
    seed = model.random_state if isinstance(model.random_state, int) else 0
    parts = splits.folds(labels, bundle, folds, seed)
    if lone := [name for number, name in enumerate(classes["classes"]) if len(set(bundle[labels == number])) == 1]:
        warnings.warn(
            f"All images of {', '.join(map(repr, lone))} lie in one group, so the fold that holds them out can't "
            "learn that class, and they count as errors.",
            stacklevel=2,
        )
    jobs = (delayed(_fold)(clone(model), images.part(a), y[a], bundle[a], images.part(b)) for a, b in parts)
    found, rows = np.concatenate(Parallel(n_jobs)(jobs)), np.concatenate([held for _, held in parts])
    estimate = Estimate.of(labels[rows], found == y[rows], bundle[rows], classes["classes"])
    assert estimate is not None
    return estimate
