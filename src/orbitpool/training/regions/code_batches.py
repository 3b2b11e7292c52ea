"""Section 2.4 of the regions paper: regions learned on independent batches of codes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from joblib import Parallel, delayed
from torch import Tensor

from orbitpool.runtime.progress import progress
from orbitpool.runtime.run import Run
from orbitpool.runtime.seeding import one_at_a_time, seeded
from orbitpool.training.regions.code_store import CodeStore
from orbitpool.training.regions.objective import LinearTask, Objective, Penalties
from orbitpool.training.regions.solvers import Solver


@one_at_a_time
def _learn_batch(
    store: CodeStore, task: LinearTask, rows: Tensor, penalties: Penalties, solver: Solver, run: Run
) -> tuple[Tensor, int]:
    with seeded(run.seed, run.device):
        solved = solver(Objective([store], task, rows, penalties), rows, run)
    return store.pool.regions.weight.detach(), solved.iterations


@dataclass(frozen=True)
class Batching:
    """Learns regions separately for batches of `size` codes, in `jobs` parallel processes."""

    size: int
    rounds: int
    """Each round after the first permutes the codes and adds regions."""
    jobs: int | None

    def learn(
        self, store: CodeStore, task: LinearTask, rows: Tensor, penalties: Penalties, solver: Solver, run: Run
    ) -> tuple[Tensor, int]:
        """Return the learned regions, and the mean number of iterations that a batch took."""
        turns, start = len(store.pool.group), store.pool.regions.weight.detach()
        bases, size = len(start) // turns, max(1, self.size // turns)
        orders = [torch.arange(bases), *(torch.randperm(bases) for _ in range(self.rounds - 1))]
        batches = [(number, part) for number, order in enumerate(orders) for part in order.split(size)]
        learned, places, iterations = start.new_empty(self.rounds, *start.shape), [], 0

        def tasks() -> Iterator[Any]:
            for index, (number, part) in enumerate(batches):
                subset, chosen = store.part(part)
                places.append((number, chosen))
                yield delayed(_learn_batch)(subset, task, rows, penalties, solver, run.for_worker(index))

        with progress("Learning regions in batches", len(batches)) as advance:
            for index, (weight, done) in enumerate(Parallel(self.jobs, return_as="generator")(tasks())):
                learned[places[index]] = weight
                iterations += done
                advance(1)
        return learned.transpose(0, 1).flatten(1, 2), iterations // len(batches)
