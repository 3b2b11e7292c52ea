"""Bring what a model remembers together with further images, for `TIPoolEstimator.update`."""

import warnings
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from orbitpool.data.duplicates import fingerprint
from orbitpool.data.splits import balanced_sample, merge_groups
from orbitpool.data.statistics import measure_dataset
from orbitpool.errors import InputError
from orbitpool.estimators.image_predictor import ImagePredictor
from orbitpool.io.images.sources import Images
from orbitpool.nn import TIPool
from orbitpool.nn.novelty import appearance_of
from orbitpool.targets.image import ImageTarget
from orbitpool.training.image.blending import Blueprint
from orbitpool.training.image.refitting import Refit
from orbitpool.training.image.trunks import pooled_by_level
from orbitpool.training.labelled import check_one_label_each
from orbitpool.training.memory import REMEMBERED_IMAGES, Examples, Memory

MOST_LABELLED = 4000  # An update's heads are fitted on at most this many images, besides those that are new.


def _places(wanted: Tensor, among: Tensor) -> Tensor:
    """For each wanted number, one place where it is among the others, or -1."""
    places = {number: place for place, number in enumerate(among.tolist())}
    return torch.tensor([places.get(number, -1) for number in wanted.tolist()], dtype=torch.long)


def _carried_over(scores: Tensor, before: ImageTarget, after: ImageTarget) -> Tensor:
    """Readers' scores, (..., outputs and then strangeness), under another target."""
    return torch.cat([after.carried_over(scores[..., : before.outputs], before), scores[..., before.outputs :]], dim=-1)


@dataclass
class Update:
    """One update of a model, which itself stays as it is."""

    model: ImagePredictor
    memory: Memory

    def __post_init__(self) -> None:
        self.blueprint = Blueprint(*(self.memory.arrays[name].tolist() for name in Blueprint._fields))
        self.remembered, self.pool = self.memory.examples("labelled"), self.memory.examples("unlabelled")

    def _examples(self, images: Images, fingerprints: Tensor) -> Examples:
        """Features of these images, with no labels or groups yet."""
        pools = cast(list[TIPool], self.model.network_.pools)
        levels, cascade = self.blueprint.levels, bool(self.blueprint.costs)
        widths = [features.shape[2] for features in self.remembered.by_trunk]

        def describe(framed: Tensor) -> Tensor:
            features = (pooled_by_level(pool, framed, levels, cascade=cascade).flatten(1) for pool in pools)
            return torch.cat([appearance_of(framed), *features], dim=1)

        sizes = [self.remembered.appearance.shape[1], *(len(levels) * width for width in widths)]
        found = self.model.map_framed(describe, images, task="Pooling new images") if len(images) else np.empty(0, "f4")
        appearance, *features = torch.from_numpy(found).reshape(len(images), sum(sizes)).split(sizes, dim=1)
        return replace(
            self.remembered[torch.zeros(len(images), dtype=torch.long)],
            fingerprints=fingerprints,
            unseen=~torch.isin(fingerprints, torch.tensor(self.model.fitted_.seen)),
            appearance=appearance,
            by_trunk=[own.unflatten(1, (len(levels), -1)) for own in features],
        )

    def _recalled_or_computed(self, images: Images, fingerprints: Tensor) -> Examples:
        known = self.remembered.joined(self.pool)
        places = _places(fingerprints, known.fingerprints)
        missing = (places < 0).nonzero()[:, 0]
        places[missing] = len(known) + torch.arange(len(missing))
        return known.joined(self._examples(images.part(missing.tolist()), fingerprints[missing]))[places]

    def _familiar_sample(self, images: Images, labelled: Tensor) -> Examples:
        """Unlabelled images, drawn at random, less those that are unfamiliar or whose fingerprint is `labelled`."""
        failed = dict[int, str]()
        sample = images.part(torch.randperm(len(images))[:REMEMBERED_IMAGES].sort().values.tolist())
        familiar = self.model.novelty(sample, failed=failed) <= 1
        for reason in failed.values():
            warnings.warn(f"Left out an unlabelled image. {reason}", stacklevel=2)
        rows = np.delete(np.arange(len(sample)), list(failed))[familiar].tolist()
        distinct = {fingerprint(sample[row]): row for row in rows}
        for number in labelled.tolist():
            distinct.pop(number, None)
        return self._recalled_or_computed(sample.part(list(distinct.values())), torch.tensor(list(distinct)).long())

    def _earlier_validation(self, labelled: Examples, target: ImageTarget) -> Examples:
        """The validation images with today's labels. Their scores say nothing of a newer class."""
        earlier, before = self.memory.examples("validation"), self.model.target_
        labels = before.labels(earlier.encoded.numpy()).astype(object)
        places = _places(earlier.fingerprints, labelled.fingerprints).numpy()
        labels[places >= 0] = target.labels(labelled.encoded.numpy())[places[places >= 0]]
        kept = before.knows(labels) & target.knows(labels)
        earlier = earlier[torch.from_numpy(kept)]
        return replace(
            earlier,
            encoded=torch.from_numpy(target.encode(labels[kept].tolist())),
            by_trunk=[_carried_over(scores, before, target) for scores in earlier.by_trunk],
        )

    def prepare(
        self, images: Images, y: ArrayLike, groups: ArrayLike | None, unlabelled: Images | None
    ) -> tuple[Refit, list[int]]:
        """What the heads are to be fitted on, and the fingerprints of the labelled images that were given."""
        given_labels, before = np.asarray(y), self.model.target_
        check_one_label_each(images, len(given_labels))
        duplicates = measure_dataset(images).duplicates
        fingerprints = torch.tensor(duplicates.fingerprints)
        kept = self.remembered[~torch.isin(self.remembered.fingerprints, fingerprints)]
        labels = np.array([*before.labels(kept.encoded.numpy()), *given_labels])
        target = self.model.target_type.learn(labels)
        encoded = torch.from_numpy(target.encode(labels))
        strata = target.strata(encoded.numpy())[len(kept) :]
        self._check_enough(len(labels))

        # Old and new images are in one group if any image of the new group was in the old one.
        given_groups = merge_groups(duplicates.originals(strata), None if groups is None else np.asarray(groups))
        numbers = torch.cat([self.remembered.groups, torch.from_numpy(given_groups) + self.remembered.groups.max() + 1])
        merged = merge_groups(numbers.numpy(), torch.cat([self.remembered.fingerprints, fingerprints]).numpy())
        old_groups, new_groups = torch.from_numpy(merged).long().split([len(self.remembered), len(images)])
        old_groups = old_groups[~torch.isin(self.remembered.fingerprints, fingerprints)]

        known = torch.isin(fingerprints, torch.tensor(self.model.fitted_.seen))
        rows = (~known | torch.isin(fingerprints, self.remembered.fingerprints)).nonzero()[:, 0]
        sample = balanced_sample(torch.arange(len(images)), torch.from_numpy(strata), MOST_LABELLED)
        rows = torch.cat([rows, sample]).unique()
        given = self._recalled_or_computed(images.part(rows.tolist()), fingerprints[rows])
        labelled = replace(kept, encoded=encoded[: len(kept)], groups=old_groups).joined(
            replace(given, encoded=encoded[len(kept) :][rows], groups=new_groups[rows])
        )
        pool = self.pool[~torch.isin(self.pool.fingerprints, fingerprints)]
        pool = pool if unlabelled is None else self._familiar_sample(unlabelled, labelled.fingerprints)
        earlier = self._earlier_validation(labelled, target)
        refit = Refit(target, self.blueprint, labelled, pool, earlier, self.memory.by_trunk("nuisance"))
        return refit, duplicates.fingerprints

    def _check_enough(self, count: int) -> None:
        learned = self.model.fitted_.provenance.images
        if 2 * count < min(learned, 2 * MOST_LABELLED) and len(self.remembered) < learned:
            raise InputError(
                f"This model learned from {learned:,} images but remembers only {len(self.remembered):,}, so an update "
                "with so few more would make it worse. Give all the labelled images, old and new."
            )
