"""Choose the penalties by cross-validation."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from joblib import Parallel, delayed

from orbitpool.data.splits import folds, merge_groups
from orbitpool.nn.region_starts import Start
from orbitpool.runtime.progress import progress
from orbitpool.runtime.seeding import one_at_a_time, seeded
from orbitpool.training.regions.encoding import CodeSource, PatchSpec
from orbitpool.training.regions.objective import LinearTask, Objective, Penalties
from orbitpool.training.regions.solvers import Solver


@dataclass
class PenaltySearch:
    """A cross-validated search among candidate penalties."""

    source: CodeSource
    spec: PatchSpec
    start: Start
    learn_regions: bool
    task: LinearTask
    candidates: Sequence[Penalties]
    solver: Solver

    def best(
        self, rows: np.ndarray, groups: np.ndarray, fold_count: int, jobs: int | None
    ) -> tuple[Penalties, list[dict[str, float]]]:
        """The best candidate on these rows, and each one with its mean score."""
        splits = folds(self.task.strata.numpy()[rows], merge_groups(groups[rows]), fold_count, self.source.run.seed)
        tasks, by_fold = (delayed(_score_fold)(self, rows[a], rows[b]) for a, b in splits), []
        with progress("Choosing the penalties", len(splits)) as advance:
            for fold_scores in Parallel(jobs, return_as="generator")(tasks):
                by_fold.append(fold_scores)
                advance(1)
        scores = np.mean(by_fold, 0)
        results = [vars(c) | {"accuracy": score} for c, score in zip(self.candidates, scores.tolist(), strict=True)]
        return self.candidates[int(scores.argmax())], results


@one_at_a_time
def _score_fold(search: PenaltySearch, training: np.ndarray, validation: np.ndarray) -> list[float]:
    """Each candidate's score. One dictionary and one encoding serve them all."""
    source, task = replace(search.source, run=search.source.run.for_worker()), search.task
    with seeded(source.run.seed, source.run.device):
        store = source.store(source.new_pool(search.spec, search.start, search.learn_regions, training.tolist()))
        starting_regions, scores, rows = store.pool.regions, [], torch.from_numpy(training)
        for penalties in search.candidates:
            store.pool.regions = copy.deepcopy(starting_regions)
            objective = Objective([store], task, rows, penalties)
            search.solver(objective, rows, source.run.for_worker())
            outputs = objective.averaged_outputs(torch.from_numpy(validation))
            scores.append(task.target.validation_score(outputs, task.encoded[validation]))
    return scores
