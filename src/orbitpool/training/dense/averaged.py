"""Train a dense network whose outputs are averaged over Φ, on one random copy of each crop."""

import math

from torch import Tensor, nn

from orbitpool.data.augmentation import Augmenter
from orbitpool.nn.dense import DenseAverage
from orbitpool.runtime.devices import fast_precision
from orbitpool.runtime.processes import processes
from orbitpool.runtime.run import Run
from orbitpool.targets.base import DenseTarget
from orbitpool.training.dense.crops import Crops
from orbitpool.training.dense.pipeline import BATCH_SIZE, CROP_SIDE, JITTER, LEARNING_RATE, WEIGHT_DECAY
from orbitpool.training.loop import Stage, train
from orbitpool.training.optimisers import muon_and_adam

LARGEST_CROP = 192


def train_averaged(
    pool: DenseAverage,
    images: list[Tensor],
    labels: list[Tensor],
    target: DenseTarget,
    run: Run,
    *,
    steps: int,
    view: float,
    pace: float = 1,
    title: str = "Training",
) -> list[float]:
    """Train in place, and return the loss curve. Crops are at least `view` across; `pace` scales the learning rate."""
    crop = math.ceil(min(max(view, CROP_SIDE), LARGEST_CROP) / pool.stride) * pool.stride
    batch = max(round(BATCH_SIZE * (CROP_SIDE / crop) ** 2), processes())
    crops, augmenter = Crops(images, labels, target), Augmenter(pool.transforms, JITTER, "reflect", run.device)

    def loss(pixels: Tensor, targets: Tensor) -> Tensor:
        with fast_precision(run.device):
            outputs = pool.trunk(pixels)
        return target.loss(outputs, targets)

    stage = Stage(steps, lambda _: crops.draw(batch, crop, augmenter, balance=0.6), loss)
    optimisers = muon_and_adam(pool.trunk, nn.Identity(), learning_rate=pace * LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    return train(pool, [stage], optimisers, run, title)
