"""Fit one trunk: train it, and give it a linear head for each number of copies that it will be shown."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from orbitpool.data.splits import Split, balanced_sample
from orbitpool.nn import TIPool
from orbitpool.nn.novelty import STRANGENESS
from orbitpool.targets.linear_heads import HeadData, weighing
from orbitpool.training.image.plan import TrunkSchedule
from orbitpool.training.image.readers import Reader, fit_readers, read, reliability_of
from orbitpool.training.image.trunks import TrunkTrainer
from orbitpool.training.memory import REMEMBERED_IMAGES

FINISHING_SHARE = 0.2  # The share of the steps that is run on all images, after validation.
# A validation set smaller than this rarely has a mistake to calibrate on, so rescaled copies, which do, are added.
FEW_VALIDATION_IMAGES, VALIDATION_ZOOMS = 64, (0.7, 1.4)
ZOOMED_COPIES = 800  # About this many copies, if the images allow, show a head what a change of zoom does.


class HeadRows(NamedTuple):
    """The images that heads are fitted on. In a large set they are a sample."""

    first: Tensor
    """Training images, for the head that scores the validation images."""
    final: Tensor
    """Training and validation images, for the model's final head."""
    remembered: Tensor
    """Those of the final rows whose features the model keeps."""

    @classmethod
    def draw(cls, split: Split, strata: Tensor, limit: int) -> Self:
        first = balanced_sample(split.training, strata, limit if limit > len(strata) else limit // 2)
        final = balanced_sample(split.everything, strata, limit)
        return cls(first, final, balanced_sample(final, strata, REMEMBERED_IMAGES))


class FittedTrunk(NamedTuple):
    readers: list[Reader]
    """One for each level."""
    validation_scores: Tensor
    """What the first readers made of the validation images, as they are and then at any `VALIDATION_ZOOMS`."""
    remembered: Tensor
    """The features of the images that the model remembers."""
    nuisance: Tensor
    curve: list[float]
    reliability: float | None
    """For a frozen trunk among others, the target's `reliability` of its features on training images."""


@dataclass
class _Pooled:
    """A trunk's (image, level, feature) features of some images, from its weights as they are now."""

    trainer: TrunkTrainer
    pool: TIPool
    schedule: TrunkSchedule
    levels: list[int]
    rows: Tensor
    unseen: Tensor
    """Those of the rows that the first heads must not learn from."""

    def __post_init__(self) -> None:
        seen = self.rows[~torch.isin(self.rows, self.unseen)]
        self.trainer.quantise(self.pool, seen)
        self.features = self.compute(self.rows, self.levels)
        self.changes = self._changes_under_zoom(seen)

    def compute(self, rows: Tensor, levels: list[int], zoom: float = 1) -> Tensor:
        return self.trainer.features(self.pool, rows, f"Pooling {self.schedule.trunk.name}", levels, zoom)

    def of(self, rows: Tensor) -> Tensor:
        return self.features[torch.searchsorted(self.rows, rows.contiguous())]

    def _changes_under_zoom(self, rows: Tensor) -> Tensor:
        """How the features of one copy change. That is far cheaper than for the maximum, and much the same."""
        zooms = self.trainer.plan.zooms if self.trainer.target.ignores_zoom else ()
        changes, step = [self.features[:0, 0]], max(1, round(len(rows) * len(zooms) / ZOOMED_COPIES))
        for number, zoom in enumerate(zooms):
            chosen = rows[number % step :: step]
            changes.append(self.compute(chosen, self.levels[:1], zoom)[:, 0] - self.of(chosen)[:, 0])
        return torch.cat(changes)

    def readers(self, rows: Tensor) -> list[Reader]:
        trainer, nuisance = self.trainer, weighing(self.changes, len(rows))
        data = HeadData(
            self.of(rows), trainer.encoded[rows], torch.ones(len(rows)), nuisance, not self.schedule.trunk.frozen
        )
        return fit_readers(trainer.target, data, trainer.strata[rows], int(trainer.strata.max()) + 1)


def fit_trunk(
    trainer: TrunkTrainer, schedule: TrunkSchedule, pool: TIPool, split: Split, rows: HeadRows, levels: list[int]
) -> FittedTrunk:
    """First on the training images, to score the validation images; then on both."""
    validation, curve = split.validation, list[float]()
    finishing = bool(schedule.steps and len(validation) and trainer.plan.finishing)
    if schedule.steps:
        head, share = trainer.temporary_head(schedule, pool), 1 - FINISHING_SHARE * finishing
        curve += trainer.train(schedule, pool, head, split.training, share=share, last=not finishing)
    first_rows = rows.first
    if finishing and len(first_rows) > trainer.plan.first_head_images:
        first_rows = balanced_sample(first_rows, trainer.strata, trainer.plan.first_head_images)
    needed = torch.cat([first_rows, validation, *[rows.final] * (not finishing)]).unique()
    pooled = _Pooled(trainer, pool, schedule, levels, needed, validation)
    scores = torch.zeros(0, len(levels), trainer.target.outputs + STRANGENESS)
    if len(validation):
        zooms = VALIDATION_ZOOMS if len(validation) < FEW_VALIDATION_IMAGES else ()
        held_out = torch.cat([pooled.of(validation), *(pooled.compute(validation, levels, zoom) for zoom in zooms)])
        scores = read(pooled.readers(first_rows), held_out)
    if finishing:
        curve += trainer.train(schedule, pool, head, split.everything, share=FINISHING_SHARE, last=True)
        pooled = _Pooled(trainer, pool, schedule, levels, rows.final, validation[:0])
    reliability = None
    if not schedule.steps and len(trainer.plan.schedules) > 1:
        labels = trainer.encoded[first_rows], trainer.strata[first_rows]
        reliability = reliability_of(trainer.target, pooled.of(first_rows), *labels)
    return FittedTrunk(
        pooled.readers(rows.final), scores, pooled.of(rows.remembered), pooled.changes, curve, reliability
    )
