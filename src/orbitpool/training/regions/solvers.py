"""The two solvers of equation 5."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
from scipy.optimize import Bounds, OptimizeResult, minimize
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from orbitpool.nn.regions import learning_regions
from orbitpool.runtime.progress import progress
from orbitpool.runtime.run import Run
from orbitpool.training.loop import Stage, shuffled, train
from orbitpool.training.optimisers import adam
from orbitpool.training.regions.objective import Objective

Method = Literal["adam", "lbfgs"]
MAX_ITERATIONS = 3000  # The default limit of L-BFGS.
REGION_LEARNING_RATE, HEAD_LEARNING_RATE = 0.03, 0.35
BATCH_SIZE, EPOCHS, MIN_STEPS = 512, 22, 100  # Adam's batch size and default schedule.
# With fewer steps than this, the head's learning rate is lowered: there is no time to average out its noise.
FULL_LR_STEPS = 800


class Solved(NamedTuple):
    curve: list[float]
    iterations: int


@dataclass(frozen=True)
class Solver:
    """Minimises an `Objective` with Adam or L-BFGS."""

    method: Method
    iterations: int | None
    """Iterations of L-BFGS or steps of Adam; None for the usual number."""

    def __call__(
        self, objective: Objective, rows: Tensor, run: Run, *, share: float = 1, lr_scale: float = 1
    ) -> Solved:
        """Minimise over `rows` from the current parameters, for a `share` of the iterations."""
        if self.method == "lbfgs":
            curve = _lbfgs(objective, rows, run, max(1, int((self.iterations or MAX_ITERATIONS) * share)))
            return Solved(curve, len(curve))
        batch = min(BATCH_SIZE, len(rows))
        steps = self.iterations or max(MIN_STEPS, EPOCHS * len(rows) // batch)
        learning_rates = (
            lr_scale * HEAD_LEARNING_RATE * min(1, steps / FULL_LR_STEPS) ** 0.5,
            lr_scale * 0.02,
            lr_scale * REGION_LEARNING_RATE,
        )
        steps = max(1, int(steps * share))
        return Solved(_adam(objective, rows, run, steps, batch, learning_rates), steps)


def _adam(
    objective: Objective, rows: Tensor, run: Run, steps: int, batch: int, learning_rates: tuple[float, ...]
) -> list[float]:
    """Projected Adam on batches, with one random member of `augment` for each image."""
    theta_lr, bias_lr, region_lr = learning_rates
    order = shuffled(rows, steps, batch).to(run.device)
    regions = [pool.unprojected for pool in learning_regions(objective)]
    thetas = [parameter for name, parameter in objective.named_parameters() if name.endswith("theta")]
    # On whitened features, a step of Θ moves the outputs by its learning rate times √(number of features).
    theta_lr /= sum(theta[:, 0].numel() for theta in thetas) ** 0.5
    # The noise of the regions' steps adds up over the codes.
    region_lr *= min(1, 200 / max(map(len, regions), default=1)) ** 0.6
    optimisers = adam((thetas, theta_lr), ([objective.bias], bias_lr), (regions, region_lr), weight_decay=0)

    def draw(step: int) -> tuple[Tensor, Tensor]:
        return order[step], torch.randint(objective.augment_size, (batch,), device=run.device)

    def loss(rows: Tensor, members: Tensor) -> Tensor:
        return objective.example_losses(rows, members, objective.linears()).mean() + objective.penalty()

    return train(objective, [Stage(steps, draw, loss)], optimisers, run, "Learning regions" if regions else "Training")


def _lbfgs(objective: Objective, rows: Tensor, run: Run, iterations: int) -> list[float]:
    """SciPy's L-BFGS-B, which keeps the regions in [0, 1] as bounds. Torch's L-BFGS has none."""
    parameters = [parameter for parameter in objective.parameters() if parameter.requires_grad]
    regions = {pool.unprojected for pool in learning_regions(objective)}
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

    with progress("L-BFGS", iterations) as advance:

        def record(intermediate_result: OptimizeResult) -> None:
            curve.append(float(intermediate_result.fun))
            advance(1)

        start = parameters_to_vector(parameters).detach().cpu().double().numpy()
        bounds = Bounds(np.where(bounded, 0, -np.inf), np.where(bounded, 1, np.inf))
        options = {"maxiter": iterations, "ftol": 1e-9, "gtol": 1e-7}
        place(minimize(evaluate, start, jac=True, method="L-BFGS-B", bounds=bounds, callback=record, options=options).x)
    return curve
