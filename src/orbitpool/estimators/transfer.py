"""Learned regions under a new classifier: on another data set, or joined across dictionaries."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from orbitpool.errors import InputError, check_choice
from orbitpool.estimators.base import remembered
from orbitpool.estimators.estimate import Estimate
from orbitpool.estimators.regions import RegionPoolClassifier
from orbitpool.training.region_course import RegionCourse
from orbitpool.training.region_fit import fit_on_codes
from orbitpool.training.region_objective import Loss, Penalties
from orbitpool.training.region_solvers import Solver
from orbitpool.training.splits import bundles, hold_out
from orbitpool.training.survey import survey
from orbitpool.training.torch_state import torch_defaults


@torch_defaults()
def transfer_regions(
    sources: RegionPoolClassifier | Sequence[RegionPoolClassifier],
    X: Any,
    y: Any,
    *,
    classifier: Loss = "svm",
    alpha: float | None = None,
    groups: Any = None,
) -> RegionPoolClassifier:
    """Keep the sources' dictionaries and regions as they are, and train a new linear classifier on (X, y).

    There is no `estimate_` if the sources were trained on these images.

    Parameters
    ----------
    sources
        One fitted model, or several to join. Their dictionaries may differ in size, but they must have the same
        image size, channels, `transforms` and `augment`.
    classifier
        `"svm"` (one against the rest, squared hinge) or `"logistic"`.
    alpha
        The classifier's L2 penalty.
    """
    check_choice("classifier", classifier, Loss)
    first, *others = sources = list(sources) if isinstance(sources, Sequence) else [sources]
    for source in sources:
        if not isinstance(source, RegionPoolClassifier):
            raise InputError(f"Regions come from a RegionPoolClassifier, not a {type(source).__name__}.")
        check_is_fitted(source)
    framing = first.fitted_.framing
    for other in others:
        if (other.fitted_.framing, other._fitted_sets()) != (framing, first._fitted_sets()):
            raise InputError("Only models with the same image size, pixel scale, transforms and augment can be joined.")
    model = clone(first)
    images = model._images(X, fitting=True)
    labels, classes = model._encode(y, len(images))
    data = replace(survey(images), pixels=first.fitted_.pixels)
    parts = [part for source in sources for part in source.fitted_.parts]
    transforms, augment = first._fitted_sets()
    if alpha is None:
        usual = Penalties.usual(len(images), sum(part.codes for part in parts), len(augment))
        alpha = usual.classifier * (10 if classifier == "svm" else 1)
    penalties, solver = Penalties(alpha, 0, 0), Solver(model.solver, model.max_iter)
    with model._run(None) as run:
        course = RegionCourse(images, data, framing, transforms, augment, model.memory, run)
        pools = [copy.deepcopy(pool).requires_grad_(False) for source in sources for pool in source.network_.pools]
        bundle = bundles(data.duplicates.originals(labels), groups)
        held = hold_out(labels, bundle, np.random.default_rng(run.seed))
        seen = [fingerprint for source in sources for fingerprint in source.fitted_.seen]
        if np.isin(seen, data.duplicates.fingerprints).any():  # The regions know these images, so none can be held out.
            held = np.zeros_like(held)
        stores, targets = [course.store(pool) for pool in pools], torch.from_numpy(labels)
        outcome = fit_on_codes(stores, targets, torch.from_numpy(held), penalties, solver, run, classifier)
    model.network_ = outcome.network
    changed = {
        "provenance": model._provenance(run, len(images)),
        "curve": outcome.curve,
        "shape": data.common_shape,
        "features": model.network_.head.in_features,
        "estimate": Estimate.of(labels[held], outcome.right, bundle[held], classes["classes"]),
        "parts": parts,
        "penalties": penalties,
        "objective": outcome.objective,
        "iterations": outcome.iterations,
        "cv_results": [],
        "seen": remembered(seen, data.duplicates.fingerprints),
    }
    model.fitted_ = first.fitted_.model_copy(update=changed | classes)
    return model
