"""A training set of whole images with their labels, as every pipeline for such images takes it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from orbitpool.data.preprocessing import Framing
from orbitpool.data.splits import Split, hold_out, merge_groups
from orbitpool.data.statistics import DatasetStatistics, measure_dataset
from orbitpool.data.transform_checks import check_transforms
from orbitpool.errors import InputError
from orbitpool.io.images.sources import Images
from orbitpool.nn.models import PooledNetwork
from orbitpool.targets.image import ImageTarget
from orbitpool.training.memory import Examples, Memory
from orbitpool.transforms import TransformSet


@dataclass(frozen=True)
class LabelledImages:
    """The training images with their labels, strata, groups and statistics."""

    images: Images
    y: np.ndarray
    """The labels as they were given."""
    target: ImageTarget
    encoded: np.ndarray
    strata: np.ndarray
    groups: np.ndarray
    """Each image's group number, shared by images that the user grouped together or that are duplicates."""
    statistics: DatasetStatistics

    @classmethod
    def read(
        cls, images: Images, y: ArrayLike | None, target_type: type[ImageTarget], groups: ArrayLike | None
    ) -> Self:
        """Check the labels, then read every image once."""
        if y is None:
            raise InputError("This estimator requires y to be passed, but the target y is None.")
        target = target_type.learn(y)
        encoded = target.encode(y)
        check_one_label_each(images, len(encoded))
        strata, statistics = target.strata(encoded), measure_dataset(images)
        merged = merge_groups(statistics.duplicates.originals(strata), None if groups is None else np.asarray(groups))
        return cls(images, np.asarray(y), target, encoded, strata, merged, statistics)

    def split(self, seed: int) -> Split:
        return Split.of(hold_out(self.strata, self.groups, np.random.default_rng(seed)))

    def check_transforms(self, transforms: TransformSet, framed: Callable[[list[int]], Tensor]) -> None:
        """Check Φ against these images. `framed` maps image indices to the network's input."""
        check_transforms(transforms, framed, self.strata, self.groups, self.target.stratum_names())

    def examples(self, rows: Tensor, unseen: Tensor, appearance: Tensor, by_trunk: list[Tensor]) -> Examples:
        columns = self.encoded, self.groups.astype(np.int64), np.array(self.statistics.duplicates.fingerprints)
        encoded, groups, fingerprints = (torch.from_numpy(column)[rows] for column in columns)
        return Examples(encoded, groups, fingerprints, unseen, torch.zeros_like(unseen), appearance, by_trunk)


def check_one_label_each(images: Images, labels: int) -> None:
    if labels != len(images):
        raise InputError(f"There are {len(images)} images but {labels} labels.")


class TrainedModel(NamedTuple):
    """What a training pipeline returns."""

    network: PooledNetwork
    framing: Framing
    curve: list[float]
    """The training loss over time."""
    memory: Memory
