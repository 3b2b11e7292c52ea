"""Fit one trunk: train it, and give it a linear head for each number of copies that it will be shown."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from orbitpool.data.splits import Split
from orbitpool.nn import TIPool
from orbitpool.training.image.plan import TrunkSchedule
from orbitpool.training.image.trunks import TrunkTrainer

FINISHING_SHARE = 0.2  # The share of the steps that is run on all images, after validation.
# A validation set smaller than this rarely has a mistake to calibrate on, so rescaled copies, which do, are added.
FEW_VALIDATION_IMAGES, VALIDATION_ZOOMS = 64, (0.7, 1.4)
RELIABILITY_IMAGES = 500
ZOOMED_COPIES = 800  # About this many copies, if the images allow, show a head what a change of zoom does.

Head = tuple[Tensor, Tensor]
"""A linear layer's weight and bias."""


def _balanced_sample(rows: Tensor, strata: Tensor, limit: int) -> Tensor:
    """Up to `limit` of `rows`, taken from each stratum in turn. The limit is raised to allow two a stratum."""
    rows = rows[torch.randperm(len(rows))]
    rows = rows[strata[rows].argsort(stable=True)]
    counts = strata[rows].bincount()
    place = torch.arange(len(rows)) - (counts.cumsum(0) - counts)[strata[rows]]
    return rows[place.argsort(stable=True)[: max(limit, 2 * len(counts))]].sort().values


class HeadRows(NamedTuple):
    """The images that heads are fitted on. In a large set they are a sample."""

    first: Tensor
    """Training images, for the head that scores the validation images."""
    final: Tensor
    """Training and validation images, for the model's final head."""

    @classmethod
    def draw(cls, split: Split, strata: Tensor, limit: int) -> Self:
        first = _balanced_sample(split.training, strata, limit if limit > len(strata) else limit // 2)
        return cls(first, _balanced_sample(split.everything, strata, limit))


class FittedTrunk(NamedTuple):
    """Both dictionaries are by level: the number of Φ's turns that the maximum is over."""

    heads: dict[int, Head]
    validation_scores: dict[int, Tensor]
    """The first heads' outputs for the validation images, as they are and then at any `VALIDATION_ZOOMS`."""
    curve: list[float]
    reliability: float | None
    """For a frozen trunk among others, the target's `reliability` of its features on training images."""


@dataclass
class _Pooled:
    """A trunk's features of some images, from its weights as they are now."""

    trainer: TrunkTrainer
    pool: TIPool
    schedule: TrunkSchedule
    levels: list[int]
    rows: Tensor
    unseen: Tensor
    """Those of the rows that the first heads must not learn from."""

    def __post_init__(self) -> None:
        self.trainer.quantise(self.pool, self.rows[~torch.isin(self.rows, self.unseen)])
        self.features = self.compute(self.rows, self.levels)
        self.nuisance = self._changes_under_zoom(self.rows[~torch.isin(self.rows, self.unseen)])

    def compute(self, rows: Tensor, levels: list[int], zoom: float = 1) -> Tensor:
        return self.trainer.features(self.pool, rows, f"Pooling {self.schedule.trunk.name}", levels, zoom)

    def of(self, rows: Tensor) -> Tensor:
        return self.features[:, torch.searchsorted(self.rows, rows.contiguous())]

    def _changes_under_zoom(self, rows: Tensor) -> Tensor | None:
        """How the features of one copy change. That is far cheaper than for the maximum, and much the same."""
        zooms = self.trainer.plan.zooms if self.trainer.target.ignores_zoom else ()
        changes, step = [], max(1, round(len(rows) * len(zooms) / ZOOMED_COPIES))
        for number, zoom in enumerate(zooms):
            chosen = rows[number % step :: step]
            changes.append(self.compute(chosen, self.levels[:1], zoom)[0] - self.of(chosen)[0])
        return torch.cat(changes) if changes else None

    def heads(self, rows: Tensor) -> list[Head]:
        fit, encoded, trained = self.trainer.target.fit_head, self.trainer.encoded[rows], not self.schedule.trunk.frozen
        return [fit(features, encoded, trunk_trained=trained, nuisance=self.nuisance) for features in self.of(rows)]


def fit_trunk(
    trainer: TrunkTrainer, schedule: TrunkSchedule, pool: TIPool, split: Split, rows: HeadRows, levels: list[int]
) -> FittedTrunk:
    """First on the training images, to score the validation images; then on both."""
    validation, curve = split.validation, list[float]()
    finishing = bool(schedule.steps and len(validation))
    if schedule.steps:
        head, share = trainer.temporary_head(schedule, pool), 1 - FINISHING_SHARE * finishing
        curve += trainer.train(schedule, pool, head, split.training, share=share, last=not finishing)
    first_rows = rows.first
    if finishing and len(first_rows) > trainer.plan.first_head_images:
        first_rows = _balanced_sample(first_rows, trainer.strata, trainer.plan.first_head_images)
    needed = torch.cat([first_rows, validation, *[rows.final] * (not finishing)]).unique()
    pooled = _Pooled(trainer, pool, schedule, levels, needed, validation)
    scores = [torch.zeros(0, trainer.target.outputs)] * len(levels)
    if len(validation):
        zooms = VALIDATION_ZOOMS if len(validation) < FEW_VALIDATION_IMAGES else ()
        held_out = torch.cat([pooled.of(validation), *(pooled.compute(validation, levels, zoom) for zoom in zooms)], 1)
        scores = [
            F.linear(features, *first) for features, first in zip(held_out, pooled.heads(first_rows), strict=True)
        ]
    if finishing:
        curve += trainer.train(schedule, pool, head, split.everything, share=FINISHING_SHARE, last=True)
        pooled = _Pooled(trainer, pool, schedule, levels, rows.final, validation[:0])
    heads, reliability = pooled.heads(rows.final), None
    if not schedule.steps and len(trainer.plan.schedules) > 1:
        sample = _balanced_sample(first_rows, trainer.strata, RELIABILITY_IMAGES)
        reliability = trainer.target.reliability(pooled.of(sample)[-1], trainer.encoded[sample])
    return FittedTrunk(
        dict(zip(levels, heads, strict=True)), dict(zip(levels, scores, strict=True)), curve, reliability
    )
