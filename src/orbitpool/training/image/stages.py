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
from scipy.stats import norm
from torch import Tensor

from orbitpool.nn.cascade import Lead

PRICE = 5e-4  # The accuracy that one unit of cost an image must buy. The unit is about a millisecond on two cores.
STAGE_COST = 0.04  # Charged for each stage, which makes smaller batches and a larger exported model.
DOUBTFUL_LEAD = 4.0  # The images that lead by less than this many logits tell how many will be in doubt.
# What is assumed before any held-out image is seen, with the weight of this many images: the share in doubt, and the
# spread that a trunk adds to the lead where it is missing and where it has one copy, in logits, if it is the whole
# blend.
PRIOR_IMAGES, PRIOR_DOUBTFUL, PRIOR_MISSING, PRIOR_ONE_COPY = 8, 0.3, 3.0, 1.8
LEAST_MARGIN = 0.1  # Under a narrower one, the fade between stages would magnify rounding errors.

Turns = tuple[int, ...]
"""For each trunk, the number of turns that it sees."""
DEVIATIONS = np.linspace(0, 5, 501)
# For a standard normal z and each of those deviations t, the mean of max(z − t, 0), and its integral from t upward.
SHORTFALL = norm.pdf(DEVIATIONS) - DEVIATIONS * norm.sf(DEVIATIONS)
SHORTFALL_BEYOND = (norm.sf(DEVIATIONS) - DEVIATIONS * SHORTFALL) / 2


class ChosenStage(NamedTuple):
    turns: Turns
    gain: float
    """The factor that brings the sum of its trunks' blended scores closest to the teacher's."""
    margin: float
    outputs: Tensor
    """For the held-out images."""


@dataclass(frozen=True)
class _Candidate:
    cost: float
    gain: float
    spread: float
    """The deviation of the teacher's lead from this stage's."""
    outputs: Tensor
    leads: Tensor
    """Both are for the held-out images."""

    def share_below(self, margin: float) -> float:
        """The share of images that lead by less than this here."""
        assumed = PRIOR_IMAGES * min(1, PRIOR_DOUBTFUL * margin / DOUBTFUL_LEAD)
        return (int((self.leads < margin).sum()) + assumed) / (len(self.leads) + PRIOR_IMAGES)

    def exit_before(self, cost: float) -> tuple[float, float]:
        """The lead above which going on isn't worth `cost`, and the accuracy lost at all greater leads together.

        An answer that the teacher would overturn by d logits is wrong with a probability about d / 2 higher than the
        teacher's. The loss is for one image in each logit of lead.
        """
        place = min(int(np.searchsorted(-SHORTFALL, -2 * PRICE * cost / self.spread)), len(DEVIATIONS) - 1)
        return max(LEAST_MARGIN, self.spread * DEVIATIONS[place]), self.spread**2 / 2 * SHORTFALL_BEYOND[place]


def _measured(
    turns: Turns,
    last: Turns,
    scores: Sequence[dict[int, Tensor]],
    shares: np.ndarray,
    costs: Sequence[float],
    lead: Lead,
) -> _Candidate:
    """A possible stage. Its gain and spread are drawn toward what is assumed where there are few images."""
    teacher, own = (
        torch.stack([found[count] for found, count in zip(scores, counts, strict=True) if count]).sum(0)
        for counts in (last, turns)
    )
    gain = 1 / float(shares[np.array(turns) > 0].sum())
    variance = float(shares**2 @ [PRIOR_ONE_COPY**2 * (1 / n - 1 / last[0]) if n else PRIOR_MISSING**2 for n in turns])
    leads, taught, trust = lead(own, own), lead(teacher, own), len(own) / (len(own) + PRIOR_IMAGES)
    if len(own):
        gain += trust * (max(0, float(leads @ taught / (leads @ leads + 1e-12))) - gain)
        closest = leads <= leads.median()  # The others are too sure for the margin to matter.
        variance += trust * (float((taught - gain * leads)[closest].square().mean()) - variance)
    return _Candidate(float(np.dot(turns, costs)), gain, max(variance, 1e-6) ** 0.5, gain * own, gain * leads)


def choose_stages(
    scores: Sequence[dict[int, Tensor]], shares: np.ndarray, costs: Sequence[float], lead: Lead
) -> list[ChosenStage]:
    """The stages before the last.

    `scores` has, for each trunk and each number of turns that it has a head for, its part of the blended outputs for
    the held-out images, of which there may be none. `shares` are the trunks' shares of the blend, and `costs` what one
    turn costs each of them.
    """
    last = tuple(max(found) for found in scores)
    # The share of images in each logit of lead, near a tie.
    density = _measured(last, last, scores, shares, costs, lead).share_below(DOUBTFUL_LEAD) / DOUBTFUL_LEAD

    # For each stage: what it costs to go on from there in the best way, and the stages of that way.
    onward: dict[Turns, tuple[float, list[ChosenStage]]] = {last: (0, [])}
    for turns in sorted(product(*([0, *found] for found in scores)), reverse=True)[1:-1]:
        stage, ways = _measured(turns, last, scores, shares, costs, lead), []
        for later, (rest, path) in onward.items():
            if all(np.greater_equal(later, turns)):
                step = float(np.dot(later, costs)) - stage.cost
                margin, loss = stage.exit_before(step)
                total = stage.share_below(margin) * step + density * loss / PRICE + STAGE_COST + rest
                ways.append((total, [ChosenStage(turns, stage.gain, float(margin), stage.outputs), *path]))
        onward[turns] = min(ways, key=itemgetter(0))
    return onward[min(onward, key=lambda turns: float(np.dot(turns, costs)) + onward[turns][0])][1]
