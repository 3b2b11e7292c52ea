"""Cross-validation that keeps groups and copies of an image together."""

import warnings

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import ArrayLike
from sklearn.base import clone

from orbitpool.data import splits
from orbitpool.errors import InputError
from orbitpool.estimators.image_predictor import ImagePredictor
from orbitpool.io.images.sources import ImageInput, Images
from orbitpool.runtime.seeding import one_at_a_time
from orbitpool.targets.estimates import HeldOutEstimate
from orbitpool.targets.image import ImageTarget
from orbitpool.training.labelled import LabelledImages


@one_at_a_time
def _held_out_activations(
    model: ImagePredictor, target: ImageTarget, training: Images, y: np.ndarray, groups: np.ndarray, validation: Images
) -> np.ndarray:
    activations = model.fit(training, y, groups=groups).activations(validation)
    return target.aligned(activations, model.target_)


def _warn_of_classes_in_one_group(data: LabelledImages) -> None:
    names = data.target.stratum_names() or ()
    if lone := [name for number, name in enumerate(names) if len(set(data.groups[data.strata == number])) == 1]:
        warnings.warn(
            f"All images of {', '.join(map(repr, lone))} lie in one group, so the fold that holds them out can't "
            "learn that class, and they count as errors.",
            stacklevel=3,
        )


def cross_validate(
    model: ImagePredictor,
    X: ImageInput,
    y: ArrayLike,
    *,
    folds: int = 5,
    groups: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> HeldOutEstimate:
    """An estimate from all images, each predicted by a copy of `model` that never saw it, its group or its copies.

    The folds run through joblib, so `joblib.parallel_config` can send them to a cluster.
    """
    if not isinstance(model, ImagePredictor):
        raise InputError("cross_validate takes a classifier. For a segmenter, use scikit-learn's cross_val_score.")
    with model.working():
        data = LabelledImages.read(clone(model).as_images(X, fitting=True), y, model.target_type, groups)
        seed = model.random_state if isinstance(model.random_state, int) else 0
        parts = splits.folds(data.strata, data.groups, folds, seed)
        _warn_of_classes_in_one_group(data)
        fold, images = delayed(_held_out_activations), data.images
        jobs = (
            fold(clone(model), data.target, images.part(a.tolist()), data.y[a], data.groups[a], images.part(b.tolist()))
            for a, b in parts
        )
        activations, rows = np.concatenate(Parallel(n_jobs)(jobs)), np.concatenate([held_out for _, held_out in parts])
        return data.target.estimate(activations, data.y[rows], data.groups[rows])
