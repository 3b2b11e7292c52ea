"""Learned regions under a new classifier: on another data set, or joined across dictionaries."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from orbitpool.data.splits import Split
from orbitpool.errors import InputError, check_choice
from orbitpool.estimators.regions import RegionPoolClassifier
from orbitpool.io.images.sources import ImageInput
from orbitpool.nn.patches.pool import PatchPool
from orbitpool.targets.classes import Classes, HingeClasses
from orbitpool.training.labelled import LabelledImages
from orbitpool.training.regions.encoding import CodeSource
from orbitpool.training.regions.fitting import fit_on_codes
from orbitpool.training.regions.objective import Penalties
from orbitpool.training.regions.pipeline import RegionRecord
from orbitpool.training.regions.solvers import Solver
from orbitpool.transforms.records import from_record

LinearClassifier = Literal["logistic", "svm"]


def _check_can_be_joined(sources: Sequence[RegionPoolClassifier]) -> None:
    for source in sources:
        if not isinstance(source, RegionPoolClassifier):
            raise InputError(f"Regions come from a RegionPoolClassifier, not a {type(source).__name__}.")
        check_is_fitted(source)
    first, *others = ((s.fitted_.framing, s.transforms_, from_record(s.fitted_.augment, s.augment)) for s in sources)
    if any(other != first for other in others):
        raise InputError("Only models with the same image size, pixel scale, transforms and augment can be joined.")


def transfer_regions(
    sources: RegionPoolClassifier | Sequence[RegionPoolClassifier],
    X: ImageInput,
    y: ArrayLike,
    *,
    classifier: LinearClassifier = "svm",
    alpha: float | None = None,
    groups: ArrayLike | None = None,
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
    check_choice("classifier", classifier, LinearClassifier)
    sources = list(sources) if isinstance(sources, Sequence) else [sources]
    _check_can_be_joined(sources)
    first, model = sources[0].fitted_, clone(sources[0])
    parts, seen = [p for s in sources for p in s.fitted_.parts], [n for s in sources for n in s.fitted_.seen]
    with model.working():
        pools = [
            cast(PatchPool, copy.deepcopy(pool)).requires_grad_(False) for s in sources for pool in s.network_.pools
        ]
        transforms, augment = pools[0].transforms, pools[0].augment
        data = LabelledImages.read(
            model.as_images(X, fitting=True), y, HingeClasses if classifier == "svm" else Classes, groups
        )
        data = replace(data, statistics=replace(data.statistics, pixels=first.pixels))
        if alpha is None:
            usual = Penalties.usual(len(data.images), sum(part.codes for part in parts), len(augment))
            alpha = usual.classifier * (10 if classifier == "svm" else 1)
        penalties, solver = Penalties(alpha, 0, 0), Solver(model.solver, model.max_iter)
        with model._training(None) as run:
            source = CodeSource(data.images, first.pixels, first.framing, transforms, augment, model.memory, run)
            # If the regions were learned on any of these images, none of them can be held out fairly.
            known = np.isin(seen, data.statistics.duplicates.fingerprints).any()
            split = Split.of(np.zeros(len(data.images), bool)) if known else data.split(run.seed)
            fit = fit_on_codes(
                [source.store(pool) for pool in pools], data, first.framing, split, penalties, solver, run
            )
    record = RegionRecord(
        parts=parts, augment=first.augment, penalties=penalties, objective=fit.objective, iterations=fit.iterations
    )
    model._keep(data, fit.model, run, transforms, record, seen)
    return model
