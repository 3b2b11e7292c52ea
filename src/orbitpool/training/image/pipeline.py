"""Train a model's trunks, and blend their heads into one network."""

from dataclasses import replace

import torch

from orbitpool.data.preprocessing import framed_images
from orbitpool.nn import TIPool
from orbitpool.nn.cascade import turns_of
from orbitpool.nn.novelty import appearance_of
from orbitpool.runtime.devices import moved_if_small
from orbitpool.runtime.run import Run
from orbitpool.training.image.blending import Blender, Blueprint, prior_weights
from orbitpool.training.image.heads import FittedTrunk, HeadRows, fit_trunk
from orbitpool.training.image.plan import TrainingPlan
from orbitpool.training.image.trunks import TrunkTrainer
from orbitpool.training.image.unlabelled import in_clusters
from orbitpool.training.labelled import LabelledImages, TrainedModel
from orbitpool.training.memory import Examples, Memory
from orbitpool.transforms import TransformSet

HEAD_IMAGES = 20_000  # A head is fitted on at most this many images.
EARLY_LEVELS = 1, 3  # The numbers of turns that a trunk may have seen in a cascade's early stages.


def train_trunks(
    data: LabelledImages, transforms: TransformSet, pools: list[TIPool], plan: TrainingPlan, run: Run
) -> TrainedModel:
    """Train each trunk, and blend their heads into one. `pools` holds an untrained trunk under Φ for each schedule."""
    images = framed_images(data.images, data.statistics.pixels, plan.framing)
    data.check_transforms(transforms, images.__getitem__)
    split, strata, encoded = data.split(run.seed), torch.from_numpy(data.strata), torch.from_numpy(data.encoded)
    trainer = TrunkTrainer(moved_if_small(images, run.device), data.target, encoded, strata, transforms, plan, run)

    rows = HeadRows.draw(split, strata, min(HEAD_IMAGES, plan.head_copies // len(transforms)))
    turns = len(turns_of(transforms)) if plan.cascade else 1
    blueprint = Blueprint(
        [level for level in EARLY_LEVELS if level < turns] + [turns],
        [schedule.trunk.frozen for schedule in plan.schedules],
        [schedule.cost for schedule in plan.schedules if plan.cascade],
    )
    trunks = list[FittedTrunk]()
    for schedule, pool in zip(plan.schedules, pools, strict=True):
        trunks.append(fit_trunk(trainer, schedule, pool.to(run.device), split, rows, blueprint.levels))
        if not in_clusters([trunks[-1].reliability]):  # No unlabelled image will be used, so no label is kept back.
            trainer.plan = plan = replace(plan, finishing=True)

    unseen = torch.full((len(images),), not any(schedule.steps for schedule in plan.schedules))
    unseen[split.validation] |= not plan.finishing

    def examples(rows: torch.Tensor, by_trunk: list[torch.Tensor]) -> Examples:
        appearance = torch.cat([appearance_of(images[part].float()) for part in rows.split(64)])
        return data.examples(rows, unseen[rows], appearance, by_trunk)

    scores = [trunk.validation_scores for trunk in trunks]
    validation = examples(split.validation.repeat(len(scores[0]) // max(1, len(split.validation))), scores)
    validation.zoomed[len(split.validation) :] = True
    labelled = examples(rows.remembered, [trunk.remembered for trunk in trunks])
    prior = prior_weights([trunk.reliability for trunk in trunks])
    blender = Blender([trunk.readers for trunk in trunks], prior, validation, data.target, blueprint)
    network, held_out = blender.finish(pools, labelled)
    sets = {"labelled": labelled, "unlabelled": labelled[:0], "validation": validation}
    memory = Memory.of(held_out, blueprint._asdict(), [trunk.nuisance for trunk in trunks], **sets)
    curve = [loss for trunk in trunks for loss in trunk.curve]
    return TrainedModel(network.to(run.device), plan.framing, curve, memory)
