"""How unlike the training images an image is, from the features that its answer took and a few pixel statistics."""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from pydantic import BaseModel, Field, PositiveInt
from torch import Tensor, nn

from orbitpool.transforms.framing import rescale

RANK = 32  # The directions in which the classes vary most are damped. More than this many gained nothing.
STRANGENESS = 2  # The scores that `Outliers` gives.
STATISTICS, BLUR = 5, 6  # How many `appearance_of` gives for a channel, and the radius of its blur in pixels.
NEAREST = 30.0  # The sharpness of the soft minimum that picks the nearest class without a jump.
NO_CONTRAST = 1e-5  # Keeps the logarithm of a blank image's contrast finite.
NO_COLOUR = 0.02  # The same for a grey image's colour. Rounding to 8 bits alone gives about as much.
# The distance and the appearance are there for gross outliers. These slopes make them fall away so fast below their
# thresholds that they don't disturb the order of ordinary images.
DISTANCE_SLOPE, APPEARANCE_SLOPE = 2.0, 10.0

Lead = Callable[[Tensor, Tensor], Tensor]
"""See `ImageTarget.lead`."""


def appearance_of(images: Tensor) -> Tensor:
    """(image, statistic × channel): brightness, and the logarithms of contrast, roughness, colour and structure.

    Roughness is the share of the contrast that lies between neighbouring pixels, colour the share that the next channel
    doesn't have, and structure the share that survives a blur.
    """
    brightness = images.mean((2, 3), keepdim=True)
    centred, coarse_size = images - brightness, (-(-images.shape[2] // BLUR), -(-images.shape[3] // BLUR))
    down, across = images[:, :, 1:] - images[:, :, :-1], images[..., 1:] - images[..., :-1]
    contrast, down, across, coarse = (
        part.abs().mean((2, 3)) + NO_CONTRAST
        for part in (centred, down, across, rescale(centred, coarse_size, 1 / BLUR, "reflect"))
    )
    patterns = centred / contrast[..., None, None]
    colour = (patterns - torch.cat([patterns[:, 1:], patterns[:, :1]], dim=1)).abs().mean((2, 3)) + NO_COLOUR
    logarithms = torch.cat([contrast, (down + across) / contrast, colour, coarse / contrast], dim=1).log()
    return torch.cat([brightness[..., 0, 0], logarithms], dim=1)


def structure_of(appearance: Tensor) -> Tensor:
    """The last statistic, averaged over the channels. Nothing has less of it than noise."""
    return appearance[:, -(appearance.shape[1] // STATISTICS) :].mean(1)


class Appearance(nn.Module):
    """Each class's usual `appearance_of`, and how images vary around it."""

    whitening: Tensor
    limit: Tensor
    least_structure: Tensor

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.centres = nn.Buffer(torch.zeros(classes, STATISTICS * channels))
        self.whitening = nn.Buffer(torch.eye(STATISTICS * channels))
        self.limit, self.least_structure = nn.Buffer(torch.ones(())), nn.Buffer(torch.zeros(()))

    def deviations_from(self, appearance: Tensor, classes: Tensor) -> Tensor:
        """How each image differs from one class, in standard deviations along uncorrelated axes."""
        return (appearance - self.centres[classes]) @ self.whitening

    def distance(self, appearance: Tensor) -> Tensor:
        """The Mahalanobis distance to the nearest class."""
        deviations = (appearance @ self.whitening)[:, None] - self.centres @ self.whitening
        return deviations.square().sum(2).amin(1).sqrt()

    def forward(self, appearance: Tensor) -> Tensor:
        """Positive for an image that is further from every class, or more like noise, than ordinary images are."""
        too_far = (self.distance(appearance) / self.limit).clamp(min=1e-3).log()
        return torch.maximum(too_far, self.least_structure - structure_of(appearance))


def log_angle(cosines: Tensor) -> Tensor:
    return (1 - cosines).clamp(min=0.01).log()


def log_distance(mean_squares: Tensor) -> Tensor:
    return mean_squares.clamp(min=0.01).log() / 2


class Outliers(nn.Module):
    """Two scores of one trunk's features: their angle to the nearest class's mean, and their distance from it.

    The angle finds images of a related but unknown class, and the distance those of another kind altogether. Both are
    taken after whitening, and are standardised on held-out images.
    """

    centre: Tensor
    spread: Tensor
    means: Tensor
    allowances: Tensor
    offset: Tensor
    scale: Tensor

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.centre, self.spread = nn.Buffer(torch.zeros(features)), nn.Buffer(torch.ones(features))
        self.directions, self.damping = nn.Buffer(torch.zeros(features, RANK)), nn.Buffer(torch.zeros(RANK))
        self.means, self.allowances = (
            nn.Buffer(torch.zeros(classes, features)),
            nn.Buffer(torch.zeros(STRANGENESS, classes)),
        )
        self.offset, self.scale = nn.Buffer(torch.zeros(STRANGENESS)), nn.Buffer(torch.ones(STRANGENESS))

    def whitened(self, standardised: Tensor) -> Tensor:
        return standardised - (standardised @ self.directions * self.damping) @ self.directions.T

    def forward(self, features: Tensor) -> Tensor:
        points = self.whitened((features - self.centre) / self.spread)
        products, own, theirs = points @ self.means.T, points.square().sum(1, keepdim=True), self.means.square().sum(1)
        angle = (log_angle(products / (own * theirs + 1e-12).sqrt()) - self.allowances[0]).amin(1)
        distances = log_distance((own + theirs - 2 * products) / len(self.centre))
        distance = ((-NEAREST * distances).softmax(1) * (distances - self.allowances[1])).sum(1)
        # With one class, its mean is the origin and has no direction.
        return (torch.stack([angle if len(self.means) > 1 else distance, distance], dim=1) - self.offset) / self.scale


class NoveltyShape(BaseModel, frozen=True):
    """Enough to build a `Novelty` again."""

    widths: list[PositiveInt] = Field(max_length=64)
    """Each trunk's number of features."""
    levels: list[PositiveInt] = Field(max_length=8)
    """The numbers of turns that a trunk's maxima can be over. Only a cascade has more than the one level 1."""
    classes: PositiveInt
    channels: PositiveInt


class Novelty(nn.Module):
    """One positive number for each image. Above 1, at least one of three scores is past its threshold."""

    thresholds: Tensor

    def __init__(self, shape: NoveltyShape, lead: Lead) -> None:
        super().__init__()
        self.shape, self.lead, self.appearance = shape, lead, Appearance(shape.channels, shape.classes)
        self.outliers = nn.ModuleList(Outliers(width, shape.classes) for width in shape.widths for _ in shape.levels)
        self.lead_weight, self.angle_scale = nn.Buffer(torch.zeros(())), nn.Buffer(torch.ones(()))
        self.thresholds = nn.Buffer(torch.zeros(STRANGENESS))

    def strangeness(self, maxima: dict[int, Tensor], turns: Sequence[int]) -> Tensor:
        """The mean of the `Outliers` of some trunks, given their maxima and the turns that every trunk has seen."""
        levels = self.shape.levels
        found = [self.outliers[trunk * len(levels) + levels.index(turns[trunk])](maxima[trunk]) for trunk in maxima]
        return torch.stack(found).mean(0)

    def evidence(self, scores: Tensor) -> Tensor:
        """From outputs followed by their strangeness, the two scores that `thresholds` apply to.

        An unknown class tends to be far from every class in angle, and to have no answer that leads by much.
        """
        outputs, angle, distance = scores[:, :-STRANGENESS], scores[:, -2], scores[:, -1]
        return torch.stack([(angle - self.lead_weight * self.lead(outputs, outputs)) / self.angle_scale, distance], 1)

    def forward(self, scores: Tensor, appearance: Tensor) -> Tensor:
        angle, distance = (self.evidence(scores) - self.thresholds).unbind(1)
        gross = torch.maximum(DISTANCE_SLOPE * distance, APPEARANCE_SLOPE * self.appearance(appearance))
        return F.softplus(torch.maximum(angle, gross)) / math.log(2)
