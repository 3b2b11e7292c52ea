"""Choose the penalties by cross-validation."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from joblib import Parallel, delayed
from torch import Tensor

from orbitpool.nn.region_starts import Start
from orbitpool.training.devices import one_at_a_time, seeded
from orbitpool.training.region_course import PatchSpec, RegionCourse
from orbitpool.training.region_objective import Objective, Penalties
from orbitpool.training.region_solvers import Solver
from orbitpool.training.splits import bundles, folds


@dataclass
class Trial:
    course: RegionCourse
    spec: PatchSpec
    start: Start
    learning: bool
    labels: Tensor
    candidates: Sequence[Penalties]
    solver: Solver

    def cross_validate(
        self, rows: np.ndarray, bundle: np.ndarray, count: int, jobs: int | None
    ) -> tuple[Penalties, list[dict[str, float]]]:
        """The best candidate on these rows, and each one with its mean accuracy."""
        splits = folds(self.labels.numpy()[rows], bundles(bundle[rows]), count, self.course.run.seed)
        scores = np.mean(Parallel(jobs)(delayed(_on_fold)(self, rows[a], rows[b]) for a, b in splits), 0)
        results = [vars(c) | {"accuracy": score} for c, score in zip(self.candidates, scores.tolist(), strict=True)]
        return self.candidates[int(scores.argmax())], results


@one_at_a_time
def _on_fold(trial: Trial, taught: np.ndarray, hidden: np.ndarray) -> list[float]:
    """Each candidate's accuracy. The fold's dictionary and codes serve them all."""
    course = replace(trial.course, run=trial.course.run.for_worker())
    with seeded(course.run.seed, course.run.device):
        store = course.store(course.new_pool(trial.spec, trial.start, trial.learning, taught.tolist()))
        first, accuracies, rows = store.pool.regions, [], torch.from_numpy(taught)
        for penalties in trial.candidates:
            store.pool.regions = copy.deepcopy(first)
            objective = Objective([store], trial.labels, rows, penalties)
            trial.solver(objective, rows, course.run.for_worker())
            right = objective.averaged_scores(torch.from_numpy(hidden)).argmax(1) == trial.labels[hidden]
            accuracies.append(float(right.float().mean()))
    return accuracies
