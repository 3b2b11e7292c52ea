"""From stored codes to a finished classifier."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from orbitpool.nn.models import PooledClassifier
from orbitpool.training.code_store import CodeStore
from orbitpool.training.heads import blend
from orbitpool.training.region_objective import Loss, Objective, Penalties
from orbitpool.training.region_solvers import Solver
from orbitpool.training.run import Run

FINISH = 0.25  # The share of the iterations that comes after the held-out images have joined.


class Outcome(NamedTuple):
    network: PooledClassifier
    right: np.ndarray
    """Whether each held-out image was right before it joined."""
    curve: list[float]
    objective: float
    iterations: int
    """Those before the held-out images joined."""


def fit_on_codes(
    stores: Sequence[CodeStore],
    labels: Tensor,
    held: Tensor,
    penalties: Penalties,
    solver: Solver,
    run: Run,
    loss: Loss = "logistic",
) -> Outcome:
    """Regions whose weights require gradients are learned with the classifier."""
    everything, taught, hidden = torch.arange(len(labels)), (~held).nonzero()[:, 0], held.nonzero()[:, 0]
    objective = Objective(stores, labels, taught, penalties, loss)
    curve, iterations = solver(objective, taught, run, share=1 - FINISH * bool(len(hidden)))
    scores, right = torch.zeros(0, len(objective.bias)), np.zeros(0, bool)
    if len(hidden):
        scores = objective.averaged_scores(hidden)
        right = (scores.argmax(1) == labels[hidden]).numpy()
        curve += solver(objective, everything, run, share=FINISH, rate=0.4).curve
    gain = float(blend(scores[None].double().numpy(), labels[hidden].numpy(), usual=1 if loss == "logistic" else 3)[0])
    with torch.no_grad():
        weights, biases = zip(*objective.linears(), strict=True)
        weight, bias = gain * torch.cat(weights, dim=1), gain * sum(biases, objective.bias)
        network = PooledClassifier.with_head([store.pool for store in stores], weight, bias)
        value = objective.value(everything) if objective.extras == 1 or not curve else curve[-1]
    return Outcome(network.to(run.device).eval(), right, curve, value, iterations)
