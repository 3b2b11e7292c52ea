"""Train one trunk under a temporary head, and pool its features."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from orbitpool.data.augmentation import Augmenter
from orbitpool.nn import TIPool
from orbitpool.nn.cascade import maxima_by_level
from orbitpool.nn.regions import learning_regions
from orbitpool.nn.trunks.pretrained import CoarseTrunk, PretrainedTrunk
from orbitpool.nn.trunks.quantised import QuantisedTrunk
from orbitpool.runtime.devices import fast_precision
from orbitpool.runtime.processes import gathered, own_share
from orbitpool.runtime.progress import progress
from orbitpool.runtime.run import Run
from orbitpool.targets.image import ImageTarget
from orbitpool.training.image.plan import TrainingPlan, TrunkSchedule
from orbitpool.training.loop import Stage, shuffled, train
from orbitpool.training.optimisers import adam, muon_and_adam
from orbitpool.transforms import TransformSet, rotations
from orbitpool.transforms.framing import rescale

SINGLE_COPY_SHARE = 0.4  # From scratch, this share of the steps comes first and sees one copy of each image.
CALIBRATION_IMAGES = 16  # A quantised trunk measures its layers' inputs on this many.
MILD_SHARE, MILD_JITTER = 0.4, 0.3  # This share of the steps comes last, with the jitter scaled by this factor.


def _oversampled(rows: Tensor, strata: Tensor) -> Tensor:
    """`rows` with small strata repeated, half way (on a log scale) to the size of the largest."""
    counts = strata[rows].bincount().clamp(min=1)
    return rows.repeat_interleave((counts.max() / counts).sqrt().round().long()[strata[rows]])


def _fine_tuning_optimisers(pool: TIPool, head: nn.Module, trunk_lr: float, head_lr: float) -> list[Optimizer]:
    regions = [module.unprojected for module in learning_regions(pool)]
    others = [p for p in pool.parameters() if not any(p is region for region in regions)]
    optimisers = adam((others, trunk_lr), (head.parameters(), head_lr))
    return optimisers + adam((regions, 0.02), weight_decay=0) if regions else optimisers


def pooled_by_level(pool: TIPool, images: Tensor, levels: Sequence[int], *, cascade: bool) -> Tensor:
    """(image, level, feature). Only a cascade has levels below the whole of Φ."""
    return maxima_by_level(pool, images, levels) if cascade else pool(images)[:, None]


@dataclass
class TrunkTrainer:
    """The data and settings that all trunks of one model share."""

    images: Tensor
    """Framed, in float16."""
    target: ImageTarget
    encoded: Tensor
    strata: Tensor
    transforms: TransformSet
    plan: TrainingPlan
    run: Run

    def _batch(self, rows: Tensor) -> Tensor:
        return self.images[rows.to(self.images.device, non_blocking=True)].to(self.run.device).float()

    def quantise(self, pool: TIPool, rows: Tensor) -> None:
        """Prepare a trunk that predicts in 8 bits, with a few of these images."""
        if isinstance(pool.trunk, QuantisedTrunk):
            pool.trunk.quantise(self._batch(rows[:: -(-len(rows) // CALIBRATION_IMAGES)]))

    def features(self, pool: TIPool, rows: Tensor, title: str, levels: Sequence[int], zoom: float = 1) -> Tensor:
        """(row, level, feature): the maxima over the first so many of Φ's turns, for each of the `levels`.

        With several processes, each computes a share of the rows.
        """
        parts, framing = [], self.plan.framing
        size, own = min(256, max(1, 2**22 // self.images[0].numel())), own_share(len(rows))
        with progress(title, len(own)) as advance, torch.no_grad():
            for first in own[::size]:
                images = self._batch(rows[first : min(first + size, own.stop)])
                images = rescale(images, framing.size, zoom, framing.fill)
                with fast_precision(self.run.device):
                    parts.append(pooled_by_level(pool.eval(), images, levels, cascade=self.plan.cascade).float().cpu())
                advance(len(images))
        return torch.cat(gathered(parts))

    def temporary_head(self, schedule: TrunkSchedule, pool: TIPool) -> nn.Module:
        """The head that a trunk learns under. The model's own is fitted afterwards, on the maximum over all of Φ."""
        with torch.no_grad(), fast_precision(self.run.device):
            width = pool.eval()(self._batch(torch.arange(1))).shape[1]
        nn.init.zeros_((linear := nn.Linear(width, self.target.outputs)).weight)
        norm = nn.BatchNorm1d(width, affine=schedule.from_scratch)
        return nn.Sequential(norm, nn.Dropout(0.1), linear).to(self.run.device)

    def _stage(self, pool: TIPool, head: nn.Module, rows: Tensor, steps: int, copies: int, jitter: float) -> Stage:
        device, regions = self.run.device, learning_regions(pool)
        order = shuffled(_oversampled(rows, self.strata), steps, max(min(32, copies), copies // len(pool.transforms)))
        augment = Augmenter(self.transforms, self.plan.jitter.scaled(jitter), pool.fill, device)
        labels = self.encoded[order].to(device)

        def loss(images: Tensor, encoded: Tensor) -> Tensor:
            with fast_precision(device):
                fit = self.target.loss(head(pool(images)), encoded)
            return sum((module.penalty(smooth=1e-4) for module in regions), fit)

        return Stage(steps, lambda step: (augment(self._batch(order[step])), labels[step]), loss)

    def _over_exact_turns(self, pool: TIPool) -> TIPool:
        """Pool over Φ's exact turns only. Applied after the augmentation's random member, they form a coset of Φ."""
        exact = self.transforms.symmetries
        turns = [member for member in exact if not member.turn.mirror]
        return TIPool(pool.trunk, TransformSet(turns) if len(turns) > 1 else exact, fill=pool.fill)

    def train(
        self, schedule: TrunkSchedule, pool: TIPool, head: nn.Module, rows: Tensor, *, share: float, last: bool
    ) -> list[float]:
        """Run a `share` of the schedule's steps, and return the loss curve. `last` says that no more will follow.

        Training on one random copy of each image is cheapest. A trunk that learns from scratch then goes on to the
        maximum over a few copies.
        """
        steps, first = max(1, round(schedule.steps * share)), not last or share == 1
        learning_rate = schedule.learning_rate * (1 if first else 0.25)
        single = TIPool(pool.trunk, rotations(1), fill=pool.fill)
        if schedule.from_scratch:
            few = single if schedule.pools_angles_itself else self._over_exact_turns(pool)
            single_steps, mild_steps = int(steps * SINGLE_COPY_SHARE) * first, int(steps * MILD_SHARE) * last
            phases = [
                (single, single_steps, 1),
                (few, steps - single_steps - mild_steps, 1),
                (few, mild_steps, MILD_JITTER),
            ]
            optimisers = muon_and_adam(pool.trunk, head, learning_rate=learning_rate, weight_decay=0.03)
        else:
            coarse_steps = int(schedule.steps * schedule.coarse_share) * first
            phases = [(single, steps - coarse_steps, 1)]
            if coarse_steps and isinstance(pool.trunk, PretrainedTrunk):
                phases.insert(0, (TIPool(CoarseTrunk(pool.trunk), rotations(1), fill=pool.fill), coarse_steps, 1))
            optimisers = _fine_tuning_optimisers(pool, head, learning_rate, 1e-3 if first else 3e-4)
        stages = [self._stage(used, head, rows, count, schedule.batch, jitter) for used, count, jitter in phases]
        title = f"{'Training' if first else 'Finishing'} {schedule.trunk.name}"
        return train(nn.ModuleList([pool, head]), stages, optimisers, self.run, title)
