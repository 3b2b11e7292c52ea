"""The two solvers, and the paper's independent batches of codes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from joblib import Parallel, delayed
from scipy.optimize import Bounds, OptimizeResult, minimize
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from orbitpool.training.code_store import CodeStore
from orbitpool.training.devices import seeded
from orbitpool.training.loop import Stage, adam, shuffled, train
from orbitpool.training.progress import progress
from orbitpool.training.region_objective import Objective, Penalties
from orbitpool.training.run import Run

Method = Literal["adam", "lbfgs"]
MAX_ITERATIONS = 3000
REGION_RATE, CLASSIFIER_RATE, BATCH, EPOCHS = 0.03, 0.35, 512, 22


@dataclass
class Solver:
    method: Method
    iterations: int | None
    """Iterations of L-BFGS or steps of Adam; None for the usual number."""
    done: int = 0

    def __call__(
        self, objective: Objective, rows: Tensor, run: Run, *, share: float = 1, rate: float = 1
    ) -> list[float]:
        """Minimise over `rows`, from where the objective stands, with a `share` of the iterations."""
        if self.method == "lbfgs":
            curve = _lbfgs(objective, rows, run, max(1, int((self.iterations or MAX_ITERATIONS) * share)))
            self.done += len(curve)
            return curve
        batch = min(BATCH, len(rows))
        steps = self.iterations or max(400, EPOCHS * len(rows) // batch)
        steps = max(1, int(steps * share))
        self.done += steps
        return _adam(objective, rows, run, steps, batch, rate)


def _adam(objective: Objective, rows: Tensor, run: Run, steps: int, batch: int, rate: float) -> list[float]:
    """Projected Adam on batches, with one random member of `augment` for each image."""
    order = shuffled(rows, steps, batch).to(run.device)
    regions = [pool.unprojected for pool in objective.learning_regions()]
    thetas = [parameter for name, parameter in objective.named_parameters() if name.endswith("theta")]
    # On whitened features a step of Θ moves the scores by its rate times the root of their number.
    theta_rate = CLASSIFIER_RATE / sum(theta[:, 0].numel() for theta in thetas) ** 0.5
    region_rate = (
        REGION_RATE * min(1, 200 / max(map(len, regions), default=1)) ** 0.6
    )  # Its noise adds up over the codes.
    optimisers = adam(
        (thetas, rate * theta_rate), ([objective.bias], rate * 0.02), (regions, rate * region_rate), decay=0
    )

    def draw(step: int) -> tuple[Tensor, Tensor]:
        return order[step], torch.randint(objective.extras, (batch,), device=run.device)

    def loss(rows: Tensor, extras: Tensor) -> Tensor:
        return objective.misfit(rows, extras, objective.linears()).mean() + objective.penalty()

    return train(objective, [Stage(steps, draw, loss)], optimisers, run, "Learning regions" if regions else "Training")


def _lbfgs(objective: Objective, rows: Tensor, run: Run, iterations: int) -> list[float]:
    """SciPy's L-BFGS-B, which keeps the regions in [0, 1] as bounds. Torch's L-BFGS has none."""
    parameters = [parameter for parameter in objective.parameters() if parameter.requires_grad]
    regions = {pool.unprojected for pool in objective.learning_regions()}
    bounded = np.concatenate([np.full(parameter.numel(), parameter in regions) for parameter in parameters])
    curve = []

    def place(vector: np.ndarray) -> None:
        for parameter, part in zip(
            parameters, torch.from_numpy(vector).split([p.numel() for p in parameters]), strict=True
        ):
            parameter.data.copy_(part.view_as(parameter))
        objective.zero_grad()

    def evaluate(vector: np.ndarray) -> tuple[float, np.ndarray]:
        place(vector)
        value = objective.value(rows)
        return value, parameters_to_vector(p.grad for p in parameters).cpu().double().numpy()  # type: ignore[misc]

    with progress("L-BFGS", iterations, show=run.verbose) as advance:

        def record(intermediate_result: OptimizeResult) -> None:
            curve.append(float(intermediate_result.fun))
            advance(1)

        start = parameters_to_vector(parameters).detach().cpu().double().numpy()
        bounds = Bounds(np.where(bounded, 0, -np.inf), np.where(bounded, 1, np.inf))
        options = {"maxiter": iterations, "ftol": 1e-9, "gtol": 1e-7}
        place(minimize(evaluate, start, jac=True, method="L-BFGS-B", bounds=bounds, callback=record, options=options).x)
    return curve


def _learn_batch(
    store: CodeStore, labels: Tensor, rows: Tensor, penalties: Penalties, solver: Solver, run: Run
) -> tuple[Tensor, int]:
    with seeded(run.seed, run.device):
        solver(Objective([store], labels, rows, penalties), rows, run)
    return store.pool.regions.weight.detach(), solver.done


def learn_in_batches(
    store: CodeStore,
    labels: Tensor,
    rows: Tensor,
    penalties: Penalties,
    solver: Solver,
    run: Run,
    *,
    size: int,
    rounds: int,
    jobs: int | None,
) -> tuple[Tensor, int]:
    """Regions learned on independent batches of `size` codes, and the mean iterations of a batch.

    Each further round permutes the codes and adds regions.
    """
    turns, start = len(store.pool.group), store.pool.regions.weight.detach()
    bases = len(start) // turns
    orders = [torch.arange(bases), *(torch.randperm(bases) for _ in range(rounds - 1))]
    batches = [(number, part) for number, order in enumerate(orders) for part in order.split(max(1, size // turns))]
    learned, places, iterations = start.new_empty(rounds, *start.shape), [], 0

    def tasks() -> Iterator[Any]:
        for index, (number, part) in enumerate(batches):
            subset, chosen = store.part(part)
            places.append((number, chosen))
            alone = replace(run, seed=(run.seed + index) % 2**31, verbose=False, checkpoints=None)
            yield delayed(_learn_batch)(subset, labels, rows, penalties, replace(solver, done=0), alone)

    with progress("Learning regions in batches", len(batches), show=run.verbose) as advance:
        for index, (weight, done) in enumerate(Parallel(jobs, return_as="generator")(tasks())):
            learned[places[index]] = weight
            iterations += done
            advance(1)
    return learned.transpose(0, 1).flatten(1, 2), iterations // len(batches)
