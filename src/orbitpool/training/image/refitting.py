"""New heads for a trained model, from the features that it remembers and those of further images."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from orbitpool.data.splits import balanced_sample
from orbitpool.nn.models import PooledNetwork
from orbitpool.runtime.progress import progress
from orbitpool.targets.image import ImageTarget
from orbitpool.targets.linear_heads import HeadData, weighing
from orbitpool.training.image.blending import Blender, Blueprint, prior_weights
from orbitpool.training.image.readers import Reader, fit_readers, read, reliability_of
from orbitpool.training.image.unlabelled import Neighbourhood, in_clusters
from orbitpool.training.memory import REMEMBERED_IMAGES, Examples, Memory

FOLDS = 2  # Images that the trunks have never seen are scored in this many parts, each by heads fitted without it.
SPARED_SHARE = 0.1  # If they are at most this share of every stratum, one part is enough.
MOST_VALIDATION_IMAGES = 2000
NOT_USED = (
    "The unlabelled images were not learned from. Among the labelled ones, images that look alike often differ in "
    "class, so they would do harm. More labels will help."
)


@dataclass
class Refit:
    target: ImageTarget
    blueprint: Blueprint
    labelled: Examples
    unlabelled: Examples
    earlier: Examples
    """Validation images that the trunks have learned from since, with the scores that they got before."""
    zoom_changes: list[Tensor]

    def __post_init__(self) -> None:
        self.strata = torch.from_numpy(self.target.strata(self.labelled.encoded.numpy()))
        self.classes, several = int(self.strata.max()) + 1, len(self.blueprint.frozen) > 1
        reliabilities = [
            reliability_of(self.target, features, self.labelled.encoded, self.strata) if frozen and several else None
            for features, frozen in zip(self.labelled.by_trunk, self.blueprint.frozen, strict=True)
        ]
        self.prior, self.neighbourhood = prior_weights(reliabilities), None
        if len(self.unlabelled) and in_clusters(reliabilities):
            self.neighbourhood = Neighbourhood(self.labelled, self.unlabelled, self.prior)
        elif len(self.unlabelled):
            warnings.warn(NOT_USED, stacklevel=2)

    def _readers(self, rows: Tensor) -> list[list[Reader]]:
        """By trunk and level, from the labels at these rows."""
        examples, weights = self.labelled[rows], torch.ones(len(rows))
        nuisances = [weighing(changes, len(rows)) for changes in self.zoom_changes]
        if self.neighbourhood:
            guesses = self.neighbourhood.guesses(self.target, rows)
            examples = examples.joined(replace(self.unlabelled[guesses.rows], encoded=guesses.encoded))
            weights = torch.cat([weights, guesses.weights])
            pairs = zip(nuisances, self.neighbourhood.differences, strict=True)
            nuisances = [more if some is None else torch.cat([some, more]) for some, more in pairs]
        return [
            fit_readers(
                self.target,
                HeadData(features, examples.encoded, weights, nuisance, not frozen),
                self.strata[rows],
                self.classes,
            )
            for features, nuisance, frozen in zip(examples.by_trunk, nuisances, self.blueprint.frozen, strict=True)
        ]

    def _folds(self) -> list[Tensor]:
        """Masks of whole groups that the trunks have never seen. No fold takes all of a stratum."""
        groups = self.labelled.groups
        fair = ~torch.isin(groups, groups[~self.labelled.unseen])
        in_order = list(dict.fromkeys(groups[fair][self.strata[fair].argsort(stable=True)].tolist()))
        few = self.strata[fair].bincount(minlength=self.classes) <= SPARED_SHARE * self.strata.bincount()
        parts = 1 if few.all() else FOLDS
        folds = [torch.isin(groups, groups.new_tensor(in_order[fold::parts])) for fold in range(parts)]
        whole = [groups[~torch.isin(self.strata, self.strata[~fold])] for fold in folds]
        folds = [fold & ~torch.isin(groups, needed) for fold, needed in zip(folds, whole, strict=True)]
        return [fold for fold in folds if fold.any()]

    def _scored(self, fold: Tensor) -> Examples:
        held_out, readers = self.labelled[fold], self._readers((~fold).nonzero()[:, 0])
        return replace(held_out, by_trunk=list(map(read, readers, held_out.by_trunk)))

    def finish(self, pools: Sequence[nn.Module]) -> tuple[PooledNetwork, Memory]:
        """The network with its new heads, and the model's new memory."""
        folds, everything, scored = self._folds(), torch.arange(len(self.labelled)), list[Examples]()
        with progress("Fitting the heads", len(folds) + 1) as advance:
            for fold in folds:
                scored.append(self._scored(fold))
                advance(1)
            readers = self._readers(everything)
        renewed = self.earlier[:0].joined(*scored)
        earlier = self.earlier[~torch.isin(self.earlier.fingerprints, renewed.fingerprints)]
        # The two sets number their groups independently.
        validation = renewed.joined(replace(earlier, groups=earlier.groups + self.labelled.groups.max() + 1))
        if len(validation) > MOST_VALIDATION_IMAGES:
            validation = validation[torch.randperm(len(validation))[:MOST_VALIDATION_IMAGES]]
        blender = Blender(readers, self.prior, validation, self.target, self.blueprint)
        network, held_out = blender.finish(pools, self.labelled)
        remembered = self.labelled[balanced_sample(everything, self.strata, REMEMBERED_IMAGES)]
        sets = {"labelled": remembered, "unlabelled": self.unlabelled, "validation": validation}
        return network, Memory.of(held_out, self.blueprint._asdict(), self.zoom_changes, **sets)
