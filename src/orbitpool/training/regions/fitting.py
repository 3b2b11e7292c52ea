"""From stored codes to a finished network."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from orbitpool.data.preprocessing import Framing
from orbitpool.data.splits import Split
from orbitpool.nn.models import PooledNetwork
from orbitpool.runtime.run import Run
from orbitpool.training.labelled import LabelledImages, TrainedModel
from orbitpool.training.regions.code_store import CodeStore
from orbitpool.training.regions.objective import LinearTask, Objective, Penalties
from orbitpool.training.regions.solvers import Solver
from orbitpool.training.remembering import remember

FINISHING_SHARE = 0.25  # The share of the iterations that is run on all images, after validation.


class RegionFit(NamedTuple):
    """A trained model, with the final value of its objective."""

    model: TrainedModel
    objective: float
    iterations: int
    """The number of iterations before the validation images were added."""


def fit_on_codes(
    stores: Sequence[CodeStore],
    data: LabelledImages,
    framing: Framing,
    split: Split,
    penalties: Penalties,
    solver: Solver,
    run: Run,
) -> RegionFit:
    """Fit the linear head, together with any regions whose weights require gradients."""
    objective, validation = Objective(stores, LinearTask.of(data), split.training, penalties), split.validation
    curve, iterations = solver(objective, split.training, run, share=1 - FINISHING_SHARE * bool(len(validation)))
    outputs = np.zeros((0, data.target.outputs))
    if len(validation):
        outputs = objective.averaged_outputs(validation).double().numpy()
        curve += solver(objective, split.everything, run, share=FINISHING_SHARE, lr_scale=0.4).curve
    gain = data.target.calibration_gain(outputs, data.encoded[validation.numpy()])
    with torch.no_grad():
        weights, biases = zip(*objective.linears(), strict=True)
        weight, bias = gain * torch.cat(weights, dim=1), gain * sum(biases, objective.bias)
        network = PooledNetwork.with_head([store.pool for store in stores], weight, bias)
        value = objective.value(split.everything) if objective.augment_size == 1 or not curve else curve[-1]
    network.to(run.device).eval()
    model = TrainedModel(network, framing, curve, remember(network, framing, data, split, gain * outputs))
    return RegionFit(model, value, iterations)
