"""The plan for trunks that start from random weights."""

import math

from orbitpool.backbones.base import Options, TrunkBackbone
from orbitpool.data.augmentation import Jitter
from orbitpool.data.preprocessing import Framing
from orbitpool.data.statistics import DatasetStatistics
from orbitpool.training.effort import Effort
from orbitpool.training.image.plan import TrainingPlan, TrunkSchedule, TrunkSpec

LARGEST_SIZE = {"quick": 48, "standard": 64, "thorough": 80}
# How many copies of images a trunk sees in training. These were sized on 12,000 digits of 32 pixels.
COPIES_SEEN = {"quick": 130_000, "standard": 1_000_000, "thorough": 3_000_000}
LEARNING_RATE, LEAST_STEPS, LEAST_HEAD_COPIES = 0.03, 40, 50_000


def scratch_framing(data: DatasetStatistics, effort: Effort, size: int | None) -> Framing:
    margin = min(max(data.object_radius, 1), 2**0.5)  # Room for the objects to turn in.
    if size is None:
        size = min(max(16, math.ceil(int(data.side * margin) / 8) * 8), LARGEST_SIZE[effort])
    span = round(size / margin)
    if data.common_shape and data.fill == "background" and 0.8 * span <= data.side <= size:
        span = data.side  # Padding without resampling keeps the pixels sharp.
    return data.framing(size, span)


def copies_to_see(data: DatasetStatistics, effort: Effort, size: int, budget: int) -> int:
    """`budget` is for 12,000 images of 32 pixels. Fewer images need more epochs, and larger ones get fewer."""
    count = len(data.shapes)
    return int(min(budget * (count / 12_000) ** 0.5 * 32 / max(size, 32), count * COPIES_SEEN[effort] / 1500))


def scratch_jitter(data: DatasetStatistics, copies: int, strongest: float = 1) -> Jitter:
    """Augmentation only pays once each image has been seen often, so a short training gets less."""
    jitter = Jitter(zoom=0.12, stretch=0.1, shift=min(0.06, data.centre_spread), elastic=0.02, light=0.15)
    return jitter.scaled(min(strongest, (copies / len(data.shapes) / 150) ** 0.5))


class FromScratchBackbone(TrunkBackbone):
    """One trunk, trained with Muon. A subclass needs only `name` and `build`; `spec.size` is the images' side."""

    def spec(self, size: int, options: Options) -> TrunkSpec:
        """What `build` gets, and the model file keeps. A subclass of `TrunkSpec` can hold more."""
        return TrunkSpec(name=self.name, size=size)

    def plan(self, data: DatasetStatistics, options: Options) -> TrainingPlan:
        framing = scratch_framing(data, options.effort, options.image_size)
        copies = copies_to_see(data, options.effort, framing.size, COPIES_SEEN[options.effort])
        batch = 64 if copies < 40_000 else 128 if copies < 120_000 else 256
        steps = max(LEAST_STEPS, copies // batch)
        schedule = TrunkSchedule(self.spec(framing.size, options), steps, batch, LEARNING_RATE, from_scratch=True)
        return TrainingPlan(framing, [schedule], scratch_jitter(data, copies), max(LEAST_HEAD_COPIES, copies // 2))
