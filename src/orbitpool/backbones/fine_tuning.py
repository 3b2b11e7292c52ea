"""The parts of a plan that trunks with pretrained weights share."""

from orbitpool.data.augmentation import Jitter
from orbitpool.data.statistics import DatasetStatistics
from orbitpool.training.effort import Effort

FINE_TUNING_STEPS = {"quick": 150, "standard": 500, "thorough": 1500}  # For 1,000 images.


def fine_tuning_steps(data: DatasetStatistics, effort: Effort) -> int:
    return int(FINE_TUNING_STEPS[effort] * max(0.25, (len(data.shapes) / 1000) ** 0.5))


def fine_tuning_jitter(data: DatasetStatistics) -> Jitter:
    return Jitter(zoom=0.25, stretch=0.1, shift=min(0.06, data.centre_spread), light=0.15)
