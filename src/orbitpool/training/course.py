"""Teach one trunk of a classifier, and pool its features."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Optimizer

from orbitpool.nn import TIPool
from orbitpool.nn.regions import learning_regions
from orbitpool.training.augment import Augmenter
from orbitpool.training.devices import fast_precision
from orbitpool.training.loop import Stage, adam, muon_and_adam, shuffled, train
from orbitpool.training.progress import progress
from orbitpool.training.recipes import Lesson, Recipe
from orbitpool.training.run import Run, gathered, own_share
from orbitpool.transforms import TransformSet, rotations
from orbitpool.transforms.framing import rescale

ALONE, CALM = 0.4, 0.4  # From scratch: the shares of the steps on one copy, and at the end under little jitter.


def _evened(rows: Tensor, labels: Tensor) -> Tensor:
    """`rows` with small classes repeated, half way (on a log scale) to the size of the largest."""
    counts = labels[rows].bincount().clamp(min=1)
    return rows.repeat_interleave((counts.max() / counts).sqrt().round().long()[labels[rows]])


def _fine_tuners(pool: TIPool, tutor: nn.Module, rate: float, tutor_rate: float) -> list[Optimizer]:
    regions = [module.unprojected for module in learning_regions(pool)]
    others = [p for p in pool.parameters() if not any(p is region for region in regions)]
    optimisers = adam((others, rate), (tutor.parameters(), tutor_rate))
    return optimisers + adam((regions, 0.02), decay=0) if regions else optimisers


@dataclass
class Course:
    """One training's data and settings. A tutor is the head that a trunk learns under; it is not kept."""

    images: Tensor
    labels: Tensor
    transforms: TransformSet
    recipe: Recipe
    run: Run

    def _batch(self, rows: Tensor) -> Tensor:
        return self.images[rows.to(self.images.device, non_blocking=True)].to(self.run.device).float()

    def features(self, pool: nn.Module, rows: Tensor, title: str, zoom: float = 1) -> Tensor:
        """(row, feature). Fellow processes each pool a share."""
        parts, framing = [], self.recipe.framing
        size, own = min(256, max(1, 2**22 // self.images[0].numel())), own_share(len(rows))
        with progress(title, len(own), show=self.run.verbose and len(rows) > 2) as advance, torch.no_grad():
            for first in own[::size]:
                images = self._batch(rows[first : min(first + size, own.stop)])
                images = rescale(images, framing.size, zoom, framing.fill)
                with fast_precision(self.run.device):
                    parts.append(pool.eval()(images).float().cpu())
                advance(len(images))
        return torch.cat(gathered(parts))

    def _stage(self, pool: TIPool, tutor: nn.Module, rows: Tensor, steps: int, copies: int, strength: float) -> Stage:
        device, regions = self.run.device, learning_regions(pool)
        order = shuffled(_evened(rows, self.labels), steps, max(32, copies // len(pool.transforms)))
        augment = Augmenter(self.transforms, self.recipe.jitter.scaled(strength), pool.fill, device)
        targets = self.labels[order].to(device)

        def loss(images: Tensor, labels: Tensor) -> Tensor:
            with fast_precision(device):
                fit = F.cross_entropy(tutor(pool(images)), labels, label_smoothing=0.1)
            return sum((module.penalty(smooth=1e-4) for module in regions), fit)

        return Stage(steps, lambda step: (augment(self._batch(order[step])), targets[step]), loss)

    def _few(self, pool: TIPool) -> TIPool:
        """Pools over Φ's exact turns. After a random member they make a random coset of Φ."""
        exact = self.transforms.symmetries
        turns = [member for member in exact if not member.turn.mirror]
        return TIPool(pool.trunk, TransformSet(turns) if len(turns) > 1 else exact, fill=pool.fill)

    def teach(
        self, lesson: Lesson, pool: TIPool, tutor: nn.Module, rows: Tensor, share: float, last: bool
    ) -> list[float]:
        """Train on one random copy of each image, which is cheapest; from scratch, go on with a pooled few."""
        steps, first = max(1, round(lesson.steps * share)), not last or share == 1
        rate, single = lesson.rate * (1 if first else 0.25), TIPool(pool.trunk, rotations(1), fill=pool.fill)
        if lesson.scratch:
            few = single if lesson.trunk.fields else self._few(pool)  # A steerable trunk pools over angles itself.
            alone, calm = int(steps * ALONE) * first, int(steps * CALM) * last
            plan = [(single, alone, 1), (few, steps - alone - calm, 1), (few, calm, 0.3)]
            optimisers = muon_and_adam(pool.trunk, tutor, rate=rate, decay=0.03)
        else:
            plan, optimisers = [(single, steps, 1)], _fine_tuners(pool, tutor, rate, 1e-3 if first else 3e-4)
        stages = [self._stage(used, tutor, rows, count, lesson.batch, strength) for used, count, strength in plan]
        title = f"{'Training' if first else 'Finishing'} {lesson.trunk.name}"
        return train(nn.ModuleList([pool, tutor]), stages, optimisers, self.run, title)
