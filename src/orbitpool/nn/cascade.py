"""TI-pooling with early exits: an image is shown to more trunks, in more copies, only while its answer is in doubt."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import cast

import torch
from pydantic import BaseModel, Field, NonNegativeInt
from torch import Tensor, nn

from orbitpool.nn.canonical import canonical_pose
from orbitpool.nn.models import Assessed, PooledNetwork
from orbitpool.nn.novelty import Lead
from orbitpool.nn.ti_pool import TIPool
from orbitpool.transforms import Member, TransformSet
from orbitpool.transforms.members import ALL_TURNS

# The order in which copies are added. Each is as unlike the earlier ones as it can be.
TURN_ORDER = [ALL_TURNS[index] for index in (0, 2, 5, 7, 1, 3, 4, 6)]
# A stage's answer fades into the next one's over a band around its margin, this share of it wide, so that
# no probability jumps.
BAND = 0.3


class EarlyStage(BaseModel, frozen=True):
    """A stage before the last, which is the maximum over all of Φ with every trunk."""

    turns: list[NonNegativeInt]
    """For each trunk, how many of Φ's exact turns it has seen by the end of this stage."""
    features: int = Field(gt=0)
    margin: float = Field(gt=0)
    """An image leaves here if its answer leads by this much."""


@lru_cache(maxsize=64)
def turns_of(transforms: TransformSet) -> TransformSet:
    """The quarter turns and flips that pooling over this Φ is invariant to, in the order in which stages add them."""
    return TransformSet(sorted(transforms.symmetries, key=lambda member: TURN_ORDER.index(member.turn)))


@lru_cache(maxsize=64)
def members_between(transforms: TransformSet, start: int, stop: int) -> TransformSet:
    """The part of Φ that belongs to `turns_of(transforms)[start:stop]`.

    Each turn comes with all of Φ's scales, shifts and angles off the grid, since no pose stands in for those.
    """
    turns, orbits, seen = turns_of(transforms), [], set[Member]()
    for member in transforms:
        if member not in seen:
            orbits.append([Member(member.turn.after(first.turn), member.steps) for first in turns])
            seen.update(orbits[-1])
    return TransformSet(member for orbit in orbits for member in orbit[start:stop])


def maxima_by_level(pool: TIPool, images: Tensor, levels: Sequence[int]) -> Tensor:
    """(image, level, feature): the maxima over the first so many turns of the canonical pose."""
    images = canonical_pose(images, turns_of(pool.transforms))
    added = (pool.over(images, members_between(pool.transforms, *ends)) for ends in pairwise([0, *levels]))
    return torch.stack(list(accumulate(added, torch.maximum)), dim=1)


def doubt(leads: Tensor, margin: float) -> Tensor:
    """(image, 1): the share of each answer that a stage leaves to the later ones."""
    return ((1 - leads / margin) / BAND + 0.5).clamp(0, 1)[:, None]


def _added(total: Tensor | None, rows: Tensor, part: Tensor) -> Tensor:
    """The first stage's part has every row."""
    return part if total is None else total.index_add(0, rows, part)


class Cascade(PooledNetwork):
    """Each stage raises the trunks' maxima with further copies of the image, and has a linear head of its own.

    The image is first put in its canonical pose, which makes every stage exactly invariant however few copies it sees.
    """

    stages: list[EarlyStage]
    batch_values = 2**21  # The late stages get few of a batch's images, and need enough for every thread.

    def __init__(
        self, pools: Sequence[nn.Module], features: int, outputs: int, stages: Sequence[EarlyStage], lead: Lead
    ) -> None:
        super().__init__(pools, features, outputs)
        self.stages, self.lead = list(stages), lead
        self.early_heads = nn.ModuleList(nn.Linear(stage.features, outputs) for stage in stages)
        self.rough_head = nn.Linear(features, outputs)
        self.transforms = cast(TIPool, pools[0]).transforms
        self.turns = turns_of(self.transforms)

    def _raised(
        self, maxima: dict[int, Tensor], images: Tensor, seen: list[int], turns: list[int]
    ) -> dict[int, Tensor]:
        """Each trunk's maxima, once it has gone on from the turns that it had `seen` to this many."""
        raised = dict(maxima)
        for trunk, (start, stop) in enumerate(zip(seen, turns, strict=True)):
            if stop > start:
                new = cast(TIPool, self.pools[trunk]).over(images, members_between(self.transforms, start, stop))
                raised[trunk] = torch.maximum(maxima[trunk], new) if start else new
        return dict(sorted(raised.items()))

    def _scores(self, images: Tensor) -> Tensor:
        images = canonical_pose(images, self.turns)
        # The images still in doubt, and the share of each one's answer that is still to be given.
        rows, share = torch.arange(images.shape[0], device=images.device), images.new_ones(images.shape[0], 1)
        maxima, seen, total = dict[int, Tensor](), [0] * len(self.pools), None
        for stage, head in zip(self.stages, self.early_heads, strict=True):
            maxima, seen = self._raised(maxima, images, seen, stage.turns), stage.turns
            scores = self._read(head, maxima, seen)
            outputs = scores[:, : self.head.out_features]
            left = doubt(self.lead(outputs, outputs), stage.margin)
            total = _added(total, rows, share * (1 - left) * scores)
            going_on = left[:, 0].nonzero()[:, 0]
            if torch.compiler.is_exporting():
                torch._check(going_on.shape[0] > 1)  # The graph is the same for any number, but tracing needs a case.
            elif not len(going_on):
                return total
            images, rows, share = (part.index_select(0, going_on) for part in (images, rows, share * left))
            maxima = {trunk: values.index_select(0, going_on) for trunk, values in maxima.items()}
        every = [len(self.turns)] * len(self.pools)
        return _added(total, rows, share * self._read(self.head, self._raised(maxima, images, seen, every), every))

    def rough_features(self, images: Tensor) -> Tensor:
        """Every trunk's features for the canonical pose alone."""
        nothing, one = [0] * len(self.pools), [1] * len(self.pools)
        return torch.cat(list(self._raised({}, canonical_pose(images, self.turns), nothing, one).values()), dim=1)

    def assess_roughly(self, features: Tensor, appearance: Tensor) -> Assessed:
        return self._assessed(self._rough_scores(self.rough_head, features), appearance)

    def assess_with_rough_features(self, images: Tensor, appearance: Tensor) -> tuple[Assessed, Tensor]:
        return self.assess(images, appearance), self.rough_features(images)

    def features(self, images: Tensor) -> Tensor:
        return super().features(canonical_pose(images, self.turns))
