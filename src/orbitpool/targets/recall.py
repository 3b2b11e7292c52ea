"""A threshold on one class's probability that finds a wanted share of that class, set on held-out images."""

import math
from typing import Self

import numpy as np
from pydantic import BaseModel, Field
from scipy import stats
from scipy.special import expit, logit

from orbitpool.errors import InputError
from orbitpool.targets.estimates import percent, wilson_interval

CONFIDENCE = 0.95  # The probability with which a promised recall holds.
LEAST_SPREAD = 1.0  # In logits. A few held-out images can be far more alike than their class is.


def check_recall(name: str, wanted: float) -> None:
    if not 0 < wanted < 1:
        raise InputError(f"The recall of {name!r} must lie between 0 and 1, such as 0.95; it can't be {wanted:g}.")


def _extrapolated(probabilities: np.ndarray, wanted: float) -> float:
    """The probability that a new image exceeds with chance `wanted`, if the logits are normally distributed."""
    logits, count = logit(probabilities.clip(1e-9, 1 - 1e-9)), len(probabilities)
    freedom = max(1, count - 1)
    spread = max(LEAST_SPREAD, math.sqrt(np.square(logits - logits.mean()).sum() / freedom))
    return float(expit(logits.mean() - stats.t.ppf(wanted, max(2, freedom)) * spread * math.sqrt(1 + 1 / count)))


class RecallThreshold(BaseModel):
    """The class is the answer wherever its probability reaches `threshold`. Printing it says what that costs."""

    name: str
    wanted: float = Field(gt=0, lt=1)
    threshold: float
    images: int
    """The held-out images of this class."""
    assured: float
    """The recall that they assure, with 95% confidence."""
    others: int
    """The held-out images of all other classes."""
    false_alarms: int
    false_alarms_before: int
    """Those that there are without a threshold."""

    @classmethod
    def set(cls, name: str, wanted: float, probabilities: np.ndarray, members: np.ndarray, before: np.ndarray) -> Self:
        """From each held-out image's probability of the class, whether it is of it, and whether that was its answer.

        The threshold is the highest member's probability that is a one-sided tolerance limit. If even the lowest
        isn't one, it is extrapolated below that, and nothing is promised.
        """
        check_recall(name, wanted)
        own = np.sort(probabilities[members])
        assured = stats.beta.ppf(1 - CONFIDENCE, np.arange(len(own), 0, -1), np.arange(1, len(own) + 1))
        if (place := int((assured >= wanted).sum()) - 1) >= 0:
            threshold = own[place]
        elif len(own):
            place, threshold = 0, min(own[0], _extrapolated(own, wanted))
        else:  # Calibrated probabilities below this hold no more than that share of the class, on average.
            threshold = (1 - wanted) / 2
        threshold = min(float(threshold), 0.5)  # Above a half, the class is the answer anyway.
        return cls(
            name=name,
            wanted=wanted,
            threshold=threshold,
            images=len(own),
            assured=assured[place] if len(own) else 0,
            others=int((~members).sum()),
            false_alarms=int((before | (probabilities >= threshold))[~members].sum()),
            false_alarms_before=int(before[~members].sum()),
        )

    @property
    def promised(self) -> bool:
        return self.assured >= self.wanted

    def __str__(self) -> str:
        lines = [f"{self.name!r} is the answer wherever its probability is at least {self.threshold:.3g}."]
        if self.promised:
            lines.append(f"With 95% confidence, that finds at least {self.wanted * 100:g}% of them.")
        else:
            needed = math.ceil(math.log(1 - CONFIDENCE) / math.log(self.wanted))
            lines.append(
                f"There are too few to promise a recall of {self.wanted * 100:g}%: the {self.images} that were held "
                f"out assure only {percent(self.assured)}. It takes {needed}, so about {5 * needed} labelled ones."
            )
        if self.others:
            low, high = wilson_interval(share := self.false_alarms / self.others, self.others)
            lines.append(
                f"False alarms: {self.false_alarms} of {self.others} other held-out images, or {percent(share)} (95% "
                f"interval {percent(low)} to {percent(high)}); {self.false_alarms_before} without the threshold."
            )
        return "\n".join(lines)
