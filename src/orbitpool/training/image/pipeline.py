"""Train a model's trunks, and blend their heads into one network."""

from collections.abc import Sequence

import numpy as np
import torch

from orbitpool.data.preprocessing import framed_images
from orbitpool.nn import TIPool
from orbitpool.nn.cascade import Cascade, EarlyStage, turns_of
from orbitpool.nn.models import PooledNetwork
from orbitpool.runtime.devices import moved_if_small
from orbitpool.runtime.run import Run
from orbitpool.targets.image import ImageTarget
from orbitpool.training.image.heads import FittedTrunk, Head, HeadRows, fit_trunk
from orbitpool.training.image.plan import TrainingPlan
from orbitpool.training.image.stages import ChosenStage, HeldOutTrunk, choose_stages
from orbitpool.training.image.trunks import TrunkTrainer
from orbitpool.training.labelled import LabelledImages, TrainedModel
from orbitpool.transforms import TransformSet

HEAD_IMAGES = 20_000  # A head is fitted on at most this many images.
FROZEN_WEIGHT, SUITED = 1.2, 0.9  # A frozen trunk's weight beside all tuned ones, from this reliability upward.
EARLY_LEVELS = 1, 3  # The numbers of turns that a trunk may have seen in a cascade's early stages.


def _cross_fitted(target: ImageTarget, scores: np.ndarray, encoded: np.ndarray) -> np.ndarray:
    """Each image's blended outputs, with blending weights fitted on the other half of the images."""
    outputs, odd = np.zeros(scores.shape[1:]), np.arange(len(encoded)) % 2 == 1
    for half in odd, ~odd:
        outputs[half] = np.tensordot(target.blend(scores[:, ~half], encoded[~half]), scores[:, half], 1)
    return outputs


def _prior_weights(trunks: Sequence[FittedTrunk]) -> np.ndarray:
    """How much each trunk counts before held-out images have their say, which in a small set is little. The mean is 1.

    Held-out images gave a frozen trunk that suits the images a little more weight than all fine-tuned ones together,
    and one that doesn't almost none.
    """
    tuned = max(1, sum(trunk.reliability is None for trunk in trunks))
    weights = np.ones(len(trunks))
    for index, trunk in enumerate(trunks):
        if trunk.reliability is not None:
            weights[index] = tuned * FROZEN_WEIGHT * np.clip(trunk.reliability / SUITED, 0.1, 1) ** 2
    return weights / weights.mean()


def _blended(trunks: Sequence[FittedTrunk], levels: Sequence[int], gains: np.ndarray) -> Head:
    """One head over the features of each trunk whose level isn't zero."""
    parts = [
        (trunk.heads[level], gain) for trunk, level, gain in zip(trunks, levels, gains.tolist(), strict=True) if level
    ]
    weight = torch.cat([gain * weight for (weight, _), gain in parts], dim=1)
    return weight, torch.stack([gain * bias for (_, bias), gain in parts]).sum(0)


def _early_stages(
    trunks: list[FittedTrunk], gains: np.ndarray, plan: TrainingPlan, target: ImageTarget, images: int
) -> list[ChosenStage]:
    if not (plan.cascade and target.exits_early):
        return []
    held_out = []
    for trunk, gain, schedule in zip(trunks, gains.tolist(), plan.schedules, strict=True):
        scores = {level: gain * found for level, found in trunk.validation_scores.items()}
        held_out.append(HeldOutTrunk(scores, gain / gains.sum(), schedule.cost))
    return choose_stages(held_out, target, images)


def _cascade(
    pools: list[TIPool],
    trunks: list[FittedTrunk],
    gains: np.ndarray,
    last: Head,
    chosen: list[ChosenStage],
    target: ImageTarget,
) -> Cascade:
    heads = [_blended(trunks, stage.turns, stage.gain * gains) for stage in chosen]
    stages = [
        EarlyStage(turns=list(stage.turns), features=weight.shape[1], margin=stage.margin)
        for stage, (weight, _) in zip(chosen, heads, strict=True)
    ]
    network = Cascade(pools, last[0].shape[1], target.outputs, stages, target.lead)
    for layer, (weight, bias) in zip([*network.early_heads, network.head], [*heads, last], strict=True):
        layer.load_state_dict({"weight": weight, "bias": bias})
    return network


def train_trunks(
    data: LabelledImages, transforms: TransformSet, pools: list[TIPool], plan: TrainingPlan, run: Run
) -> TrainedModel:
    """Train each trunk, and blend their heads into one. `pools` holds an untrained trunk under Φ for each schedule."""
    images = framed_images(data.images, data.statistics.pixels, plan.framing)
    data.check_transforms(transforms, images.__getitem__)
    split, strata, encoded = data.split(run.seed), torch.from_numpy(data.strata), torch.from_numpy(data.encoded)
    trainer = TrunkTrainer(moved_if_small(images, run.device), data.target, encoded, strata, transforms, plan, run)

    rows = HeadRows.draw(split, strata, min(HEAD_IMAGES, plan.head_copies // len(transforms)))
    turns = len(turns_of(transforms))
    levels = [level for level in EARLY_LEVELS if plan.cascade and level < turns] + [turns]
    pairs = zip(plan.schedules, pools, strict=True)
    trunks = [fit_trunk(trainer, schedule, pool.to(run.device), split, rows, levels) for schedule, pool in pairs]

    prior = _prior_weights(trunks)
    scores = prior[:, None, None] * torch.stack([trunk.validation_scores[turns] for trunk in trunks]).double().numpy()
    true = encoded[split.validation].numpy()
    gains = prior * data.target.blend(scores, np.resize(true, (scores.shape[1], *true.shape[1:])))
    last = _blended(trunks, [turns] * len(trunks), gains)
    stages = _early_stages(trunks, gains, plan, data.target, len(images))
    network = (
        _cascade(pools, trunks, gains, last, stages, data.target)
        if plan.cascade
        else PooledNetwork.with_head(pools, *last)
    )
    outputs = _cross_fitted(data.target, scores[:, : len(true)], true)
    for stage in reversed(stages):  # Each image is judged by the answer of the stage at which it leaves.
        early = stage.outputs[: len(true)]
        outputs = np.where((data.target.lead(early, early) >= stage.margin).numpy()[:, None], early.numpy(), outputs)
    estimate = data.estimate(outputs, split.validation)
    curve = [loss for trunk in trunks for loss in trunk.curve]
    return TrainedModel(network.to(run.device).eval(), plan.framing, curve, estimate)
