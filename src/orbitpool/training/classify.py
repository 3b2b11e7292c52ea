"""Train a classifier: teach the trunks, measure on held-out images, then let those teach too."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from orbitpool.nn import TIPool
from orbitpool.nn.models import PooledClassifier
from orbitpool.nn.regions import RegionPool
from orbitpool.training import heads
from orbitpool.training.augment import Augmenter
from orbitpool.training.devices import fast_precision
from orbitpool.training.loop import Stage, adam, muon_and_adam, shuffled, train
from orbitpool.training.progress import progress
from orbitpool.training.recipes import Lesson, Recipe
from orbitpool.training.run import Run
from orbitpool.transforms import TransformSet, rotations
from orbitpool.transforms.framing import rescale

FINISH = 0.2  # The share of the steps that comes after the held-out images have joined.
HEAD_IMAGES = 20_000
FEW_HELD, ZOOMS = 64, (0.7, 1.4)  # So few held-out images rarely hold a mistake to calibrate on; rescaled, they do.


def _evened(rows: Tensor, labels: Tensor) -> Tensor:
    """`rows` with small classes repeated, half way (on a log scale) to the size of the largest."""
    counts = labels[rows].bincount().clamp(min=1)
    return rows.repeat_interleave((counts.max() / counts).sqrt().round().long()[labels[rows]])


def _some(rows: Tensor, labels: Tensor, limit: int) -> Tensor:
    """At most `limit` of `rows`, taken from each class in turn."""
    rows = rows[torch.randperm(len(rows))]
    rows = rows[labels[rows].argsort(stable=True)]
    counts = labels[rows].bincount()
    place = torch.arange(len(rows)) - (counts.cumsum(0) - counts)[labels[rows]]
    return rows[place.argsort(stable=True)[: max(limit, 2 * len(counts))]].sort().values


@dataclass
class Course:
    """One training's data and settings."""

    images: Tensor
    labels: Tensor
    transforms: TransformSet
    recipe: Recipe
    run: Run

    def batch(self, rows: Tensor) -> Tensor:
        return self.images[rows.to(self.images.device, non_blocking=True)].to(self.run.device).float()

    def features(self, pool: nn.Module, rows: Tensor, title: str, zoom: float = 1) -> Tensor:
        parts, size = [], max(1, 2**22 // self.images[0].numel())
        with progress(title, len(rows), show=self.run.verbose and len(rows) > 2) as advance, torch.no_grad():
            for part in rows.split(min(size, 256)):
                images = rescale(self.batch(part), self.recipe.framing.size, zoom, self.recipe.framing.fill)
                with fast_precision(self.run.device):
                    parts.append(pool.eval()(images).float().cpu())
                advance(len(part))
        return torch.cat(parts)

    def _stage(self, pool: TIPool, tutor: nn.Module, rows: Tensor, steps: int, batch: int, strength: float) -> Stage:
        device, order = self.run.device, shuffled(_evened(rows, self.labels), steps, batch)
        augment = Augmenter(self.transforms, self.recipe.jitter.scaled(strength), pool.fill, device)
        regions = [m for m in pool.modules() if isinstance(m, RegionPool) and m.unprojected.requires_grad]
        targets = self.labels[order].to(device)

        def loss(images: Tensor, labels: Tensor) -> Tensor:
            with fast_precision(device):
                fit = F.cross_entropy(tutor(pool(images)), labels, label_smoothing=0.1)
            return sum((module.penalty(smooth=1e-4) for module in regions), fit)

        return Stage(steps, lambda step: (augment(self.batch(order[step])), targets[step]), loss)

    def teach(
        self, lesson: Lesson, pool: TIPool, tutor: nn.Module, rows: Tensor, share: float, last: bool
    ) -> list[float]:
        """Train on one random copy of each image, which is cheapest; from scratch, go on with a pooled few.

        Those few are Φ's exact turns. After a random member they make a random coset of Φ.
        """
        steps, first = max(1, round(lesson.steps * share)), not last or share == 1
        rate = lesson.rate * (1 if first else 0.25)
        single = TIPool(pool.trunk, rotations(1), fill=pool.fill)
        if lesson.scratch:
            turns = [member for member in self.transforms.symmetries if not member.turn.mirror]
            few = TIPool(
                pool.trunk, TransformSet(turns) if len(turns) > 1 else self.transforms.symmetries, fill=pool.fill
            )
            alone, calm = int(steps * 0.4) * first, int(steps * 0.4) * last
            plan = (single, alone, 1), (few, steps - alone - calm, 1), (few, calm, 0.3)
            optimisers = muon_and_adam(pool.trunk, tutor, rate=rate, decay=0.03)
        else:
            plan = ((single, steps, 1),)  # type: ignore[assignment]
            regions = {p for m in pool.modules() if isinstance(m, RegionPool) for p in m.parameters()}
            groups = (
                ([p for p in pool.parameters() if p not in regions], rate),
                (tutor.parameters(), 1e-3 if first else 3e-4),
            )
            optimisers = adam(*groups)
            if learning := [p for p in pool.parameters() if p in regions and p.requires_grad]:
                optimisers += adam((learning, 0.02), decay=0)
        stages = [
            self._stage(
                used,
                tutor,
                rows,
                count,
                max(32, lesson.batch // len(used.transforms)) if used is not single else lesson.batch,
                strength,
            )
            for used, count, strength in plan
        ]
        title = f"{'Training' if first else 'Finishing'} {lesson.trunk.name}"
        return train(nn.ModuleList([pool, tutor]), stages, optimisers, self.run, title)


def train_classifier(
    course: Course, pools: list[TIPool], held: Tensor
) -> tuple[PooledClassifier, np.ndarray, list[float]]:
    """The network, whether each held-out image was right before it joined, and the loss curve."""
    labels, classes = course.labels, int(course.labels.max()) + 1
    everything, taught, hidden = torch.arange(len(labels)), (~held).nonzero()[:, 0], held.nonzero()[:, 0]
    limit = min(HEAD_IMAGES, course.recipe.head_copies // len(course.transforms))
    trial_rows, final_rows = (
        _some(taught, labels, limit if limit > len(labels) else limit // 2),
        _some(everything, labels, limit),
    )
    scores, fitted, curve, zooms = [], [], [], ZOOMS * (len(hidden) < FEW_HELD)
    for lesson, pool in zip(course.recipe.lessons, pools, strict=True):
        pool.to(course.run.device)
        title = f"Pooling {lesson.trunk.name}"
        again = bool(lesson.steps and lesson.finish and len(hidden))
        if lesson.steps:
            width = course.features(pool, everything[:1], title).shape[1]
            tutor = nn.Sequential(
                nn.BatchNorm1d(width, affine=lesson.scratch), nn.Dropout(0.1), nn.Linear(width, classes)
            )
            nn.init.zeros_(tutor[2].weight)  # type: ignore[arg-type]
            tutor.to(course.run.device)
            curve += course.teach(lesson, pool, tutor, taught, 1 - FINISH * again, not again)
        rows = torch.cat([trial_rows, hidden, *[final_rows] * (not again)]).unique()
        features = course.features(pool, rows, title)
        if len(hidden):
            trial = heads.ridge(
                features[torch.searchsorted(rows, trial_rows)],
                labels[trial_rows],
                classes,
                taught=not lesson.trunk.frozen,
            )
            harder = [course.features(pool, hidden, title, zoom) for zoom in zooms]
            scores.append(F.linear(torch.cat([features[torch.searchsorted(rows, hidden)], *harder]), *trial))
        if again:
            curve += course.teach(lesson, pool, tutor, everything, FINISH, True)
            rows, features = final_rows, course.features(pool, final_rows, title)
        fitted.append(
            heads.ridge(
                features[torch.searchsorted(rows, final_rows)],
                labels[final_rows],
                classes,
                taught=not lesson.trunk.frozen,
            )
        )
    stacked = torch.stack(scores) if scores else torch.zeros(len(pools), 0, classes)
    gains = torch.from_numpy(
        heads.blend(stacked.double().numpy(), labels[hidden].repeat(1 + len(zooms)).numpy())
    ).float()
    weight = torch.cat([gain * weight for gain, (weight, _) in zip(gains, fitted, strict=True)], dim=1)
    network = PooledClassifier(pools, weight.shape[1], classes)
    network.head.load_state_dict({"weight": weight, "bias": gains @ torch.stack([bias for _, bias in fitted])})
    return (
        network.eval(),
        heads.cross_checked(stacked[:, : len(hidden)].double().numpy(), labels[hidden].numpy()),
        curve,
    )
