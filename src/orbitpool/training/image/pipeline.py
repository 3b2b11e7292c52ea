"""Train trunks and their linear head: first on the training images, then, after validation, on all images."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from orbitpool.data.preprocessing import framed_images
from orbitpool.data.splits import Split
from orbitpool.nn import TIPool
from orbitpool.nn.models import PooledNetwork
from orbitpool.runtime.devices import moved_if_small
from orbitpool.runtime.run import Run
from orbitpool.targets.image import ImageTarget
from orbitpool.training.image.plan import TrainingPlan, TrunkSchedule
from orbitpool.training.image.trunks import TrunkTrainer
from orbitpool.training.labelled import LabelledImages, TrainedModel
from orbitpool.transforms import TransformSet

FINISHING_SHARE = 0.2  # The share of the steps that is run on all images, after validation.
HEAD_IMAGES = 20_000  # A head is fitted on at most this many images.
# A validation set smaller than this rarely has a mistake to calibrate on, so rescaled copies, which do, are added.
FEW_VALIDATION_IMAGES, ZOOMS = 64, (0.7, 1.4)


class _HeadRows(NamedTuple):
    """The images that heads are fitted on. In a large set they are a sample."""

    first: Tensor
    """Training images, for the head that scores the validation images."""
    final: Tensor
    """Training and validation images, for the model's final head."""


class _FittedTrunk(NamedTuple):
    weight: Tensor
    bias: Tensor
    validation_scores: Tensor
    """The first head's outputs for the validation images, as they are and then at each of the `ZOOMS`."""
    curve: list[float]


def _balanced_sample(rows: Tensor, strata: Tensor, limit: int) -> Tensor:
    """Up to `limit` of `rows`, taken from each stratum in turn. The limit is raised to allow two a stratum."""
    rows = rows[torch.randperm(len(rows))]
    rows = rows[strata[rows].argsort(stable=True)]
    counts = strata[rows].bincount()
    place = torch.arange(len(rows)) - (counts.cumsum(0) - counts)[strata[rows]]
    return rows[place.argsort(stable=True)[: max(limit, 2 * len(counts))]].sort().values


def _fit_trunk(
    trainer: TrunkTrainer, schedule: TrunkSchedule, pool: TIPool, split: Split, rows: _HeadRows
) -> _FittedTrunk:
    validation, title, curve = split.validation, f"Pooling {schedule.trunk.name}", list[float]()
    finishing = bool(schedule.steps and schedule.finish_on_all and len(validation))

    def fit_head(features: Tensor, pooled_rows: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
        features = features[torch.searchsorted(pooled_rows, chosen)]
        return trainer.target.fit_head(features, trainer.encoded[chosen], trunk_trained=not schedule.trunk.frozen)

    if schedule.steps:
        head, share = trainer.temporary_head(schedule, pool), 1 - FINISHING_SHARE * finishing
        curve += trainer.train(schedule, pool, head, split.training, share=share, last=not finishing)
    pooled_rows = torch.cat([rows.first, validation, *[rows.final] * (not finishing)]).unique()
    features, scores = trainer.features(pool, pooled_rows, title), torch.zeros(0, trainer.target.outputs)
    if len(validation):
        zooms = ZOOMS if len(validation) < FEW_VALIDATION_IMAGES else ()
        rescaled = [trainer.features(pool, validation, title, zoom) for zoom in zooms]
        held_out = torch.cat([features[torch.searchsorted(pooled_rows, validation)], *rescaled])
        scores = F.linear(held_out, *fit_head(features, pooled_rows, rows.first))
    if finishing:
        curve += trainer.train(schedule, pool, head, split.everything, share=FINISHING_SHARE, last=True)
        pooled_rows, features = rows.final, trainer.features(pool, rows.final, title)
    return _FittedTrunk(*fit_head(features, pooled_rows, rows.final), scores, curve)


def _cross_fitted(target: ImageTarget, scores: np.ndarray, encoded: np.ndarray) -> np.ndarray:
    """Each image's blended outputs, with blending weights fitted on the other half of the images."""
    outputs, odd = np.zeros(scores.shape[1:]), np.arange(len(encoded)) % 2 == 1
    for half in odd, ~odd:
        outputs[half] = np.tensordot(target.blend(scores[:, ~half], encoded[~half]), scores[:, half], 1)
    return outputs


def train_trunks(
    data: LabelledImages, transforms: TransformSet, pools: list[TIPool], plan: TrainingPlan, run: Run
) -> TrainedModel:
    """Train each trunk, and blend their heads into one. `pools` holds an untrained trunk under Φ for each schedule."""
    images = framed_images(data.images, data.statistics.pixels, plan.framing)
    data.check_transforms(transforms, images.__getitem__)
    split, strata, encoded = data.split(run.seed), torch.from_numpy(data.strata), torch.from_numpy(data.encoded)
    trainer = TrunkTrainer(moved_if_small(images, run.device), data.target, encoded, strata, transforms, plan, run)

    limit = min(HEAD_IMAGES, plan.head_copies // len(transforms))
    first = _balanced_sample(split.training, strata, limit if limit > len(strata) else limit // 2)
    rows = _HeadRows(first, _balanced_sample(split.everything, strata, limit))
    pairs = zip(plan.schedules, pools, strict=True)
    trunks = [_fit_trunk(trainer, schedule, pool.to(run.device), split, rows) for schedule, pool in pairs]

    scores, true = (
        torch.stack([t.validation_scores for t in trunks]).double().numpy(),
        encoded[split.validation].numpy(),
    )
    gains = data.target.blend(scores, np.resize(true, (scores.shape[1], *true.shape[1:]))).tolist()
    weight = torch.cat([gain * trunk.weight for gain, trunk in zip(gains, trunks, strict=True)], dim=1)
    bias = torch.stack([gain * trunk.bias for gain, trunk in zip(gains, trunks, strict=True)]).sum(0)
    network = PooledNetwork.with_head(pools, weight, bias).to(run.device).eval()
    estimate = data.estimate(_cross_fitted(data.target, scores[:, : len(true)], true), split.validation)
    return TrainedModel(network, plan.framing, [loss for trunk in trunks for loss in trunk.curve], estimate)
