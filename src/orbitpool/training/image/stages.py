"""Choose a cascade's stages from held-out images: which trunks each one has, on how many copies, and when to leave it.

The last stage is the teacher. No labels are needed, only how far each possible stage is from the teacher's answers.
An image should go on from a stage while the accuracy that it stands to gain is worth the next stage's cost, and the
stages are the path from nothing to the teacher on which costs and lost accuracy add up to the least.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from scipy.stats import norm
from torch import Tensor

from orbitpool.targets.image import ImageTarget

# The accuracy that a millisecond for each image must buy, as a multiple of the share of images in each logit of lead.
# That share is about as large as the error rate. At this price, about 0.1% of held-out answers change.
PRICE = 1.5e-3
STAGE_COST = 0.04  # Charged for each stage, which makes smaller batches and a larger exported model.
DOUBTFUL_LEAD = 4.0  # The images that lead by less than this many logits tell how many will be in doubt.
LEAST_MARGIN = 0.1  # Under a narrower one, the fade between stages would magnify rounding errors.
# What is assumed before any held-out image is seen counts as this many images: that this share is in doubt, and that a
# trunk which is the whole blend adds this spread to the lead where it is missing, and where it has one copy.
PRIOR_IMAGES, PRIOR_DOUBTFUL, PRIOR_MISSING, PRIOR_ONE_COPY = 8, 0.3, 3.0, 1.8

DEVIATIONS = np.linspace(0, 5, 501)
# For a standard normal z and each of those deviations t, the mean of max(z − t, 0), and its integral from t upward.
SHORTFALL = norm.pdf(DEVIATIONS) - DEVIATIONS * norm.sf(DEVIATIONS)
SHORTFALL_BEYOND = (norm.sf(DEVIATIONS) - DEVIATIONS * SHORTFALL) / 2

Turns = tuple[int, ...]
"""For each trunk, the number of turns that it sees."""


class HeldOutTrunk(NamedTuple):
    scores: dict[int, Tensor]
    """For each number of turns, its part of the blended outputs for the held-out images, of which there may be none."""
    share: float
    """Its share of the blend."""
    cost: float
    """The milliseconds that one turn takes."""


class ChosenStage(NamedTuple):
    turns: Turns
    gain: float
    """The factor for the sum of its trunks' parts of the blend."""
    margin: float
    outputs: Tensor
    """For the held-out images."""


@dataclass
class _Candidate:
    """A possible stage. What is measured of it is drawn toward what is assumed where there are few images."""

    turns: Turns
    trunks: Sequence[HeldOutTrunk]
    target: ImageTarget

    def __post_init__(self) -> None:
        pairs, most = list(zip(self.trunks, self.turns, strict=True)), max(self.trunks[0].scores)
        self.cost = sum(trunk.cost * count for trunk, count in pairs)
        self.teacher = torch.stack([trunk.scores[most] for trunk in self.trunks]).sum(0)
        self.scores = torch.stack([trunk.scores[count] for trunk, count in pairs if count]).sum(0)
        self.trust = len(self.scores) / (len(self.scores) + PRIOR_IMAGES)
        # The teacher's lead is `slope` times this stage's, give or take `spread`.
        self.slope = 1 / sum(trunk.share for trunk, count in pairs if count)
        variance = sum(
            trunk.share**2 * (PRIOR_ONE_COPY**2 * (1 / count - 1 / most) if count else PRIOR_MISSING**2)
            for trunk, count in pairs
        )
        leads, taught = self.target.lead(self.scores, self.scores), self.target.lead(self.teacher, self.scores)
        if len(leads):
            self.slope += self.trust * (max(0, float(leads @ taught / (leads @ leads + 1e-12))) - self.slope)
            closest = leads <= leads.median()  # The others are too sure for the margin to matter.
            variance += self.trust * (float((taught - self.slope * leads)[closest].square().mean()) - variance)
        self.leads, self.spread = self.slope * leads, max(variance, 1e-6) ** 0.5

    def share_below(self, margin: float) -> float:
        """The share of images that lead by less than this here."""
        assumed = PRIOR_IMAGES * min(1, PRIOR_DOUBTFUL * margin / DOUBTFUL_LEAD)
        return (int((self.leads < margin).sum()) + assumed) / (len(self.leads) + PRIOR_IMAGES)

    def exit_for(self, price: float) -> tuple[float, float]:
        """The lead above which going on gains less accuracy than `price`, and what is lost at all greater leads.

        An answer that the teacher would overturn by d logits is wrong with a probability about d / 2 higher than the
        teacher's. The loss is for one image in each logit of lead.
        """
        place = min(int(np.searchsorted(-SHORTFALL, -2 * price / self.spread)), len(DEVIATIONS) - 1)
        return max(LEAST_MARGIN, self.spread * DEVIATIONS[place]), self.spread**2 / 2 * SHORTFALL_BEYOND[place]

    def chosen(self, margin: float) -> ChosenStage:
        """Its outputs are softened until they are closest to the teacher's, since it knows less."""

        def divergence(softening: float) -> float:
            return self.target.divergence(softening * self.slope * self.scores, self.teacher)

        softening = 1.0
        if len(self.scores):
            softening += self.trust * (float(minimize_scalar(divergence, bounds=(0.3, 1.5)).x) - 1)
        gain = softening * self.slope
        return ChosenStage(self.turns, gain, float(softening * margin), gain * self.scores)


def choose_stages(trunks: Sequence[HeldOutTrunk], target: ImageTarget) -> list[ChosenStage]:
    """The stages before the last."""
    every = sorted(product(*([0, *trunk.scores] for trunk in trunks)), reverse=True)[:-1]
    teacher, *others = (_Candidate(turns, trunks, target) for turns in every)
    price = PRICE * teacher.share_below(DOUBTFUL_LEAD) / DOUBTFUL_LEAD

    # Each stage, what it costs to go on from there in the best way, and that way's early stages with their margins.
    onward: list[tuple[_Candidate, float, list[tuple[_Candidate, float]]]] = [(teacher, 0, [])]
    for stage in others:
        ways = []
        for later, rest, path in onward:
            if all(np.greater_equal(later.turns, stage.turns)):
                step = later.cost - stage.cost
                margin, loss = stage.exit_for(price * step)
                total = stage.share_below(margin) * step + loss / PRICE + STAGE_COST + rest
                ways.append((stage, total, [(stage, margin), *path]))
        onward.append(min(ways, key=itemgetter(1)))
    *_, path = min(onward, key=lambda way: way[0].cost + way[1])
    return [stage.chosen(margin) for stage, margin in path]
