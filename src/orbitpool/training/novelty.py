"""Fit the parts of `nn.novelty`: what the training images are like, and how far from them held-out images lie."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from scipy import stats
from torch import Tensor, nn

from orbitpool.nn.novelty import (
    RANK,
    STATISTICS,
    STRANGENESS,
    Appearance,
    Novelty,
    NoveltyShape,
    Outliers,
    log_angle,
    log_distance,
    structure_of,
)
from orbitpool.targets.image import ImageTarget
from orbitpool.targets.linear_heads import spread_of

MOST_IMAGES = 2000  # More add nothing to means and a few directions.
SHRINKAGE = 3.0  # A direction is damped once its variance is this many times the mean one.
IMAGES_FOR_A_DIRECTION = 6  # With fewer, whitening would take out the training images' own differences and no others.
ALLOWED_SHARES = 0.5, 0.7  # Of a class's own angle and distance. They found left-out classes best.
PRIOR_IMAGES = 2  # What is assumed of held-out images counts as this many.
PRIOR_SCORES, PRIOR_SPREAD = (-0.2, 0.0), 0.25  # The angle and distance of an image that is near no class's mean.
# The shares of ordinary images that the angle, the distance and the appearance may each flag.
ANGLE_ALARMS, DISTANCE_ALARMS, APPEARANCE_ALARMS = 0.02, 0.007, 0.002
LEAST_VARIATION = 0.12  # Every pixel statistic is taken to vary by this much, however alike the training images are.
STRAY = 3.0  # A training image this many times as far out as is usual, such as a blank one, is not counted as ordinary.


def _sums(values: Tensor, strata: Tensor, classes: int) -> Tensor:
    return F.one_hot(strata, classes).T.to(values) @ values


def fit_outliers(features: Tensor, strata: Tensor, classes: int) -> Outliers:
    """From (image, feature) and each image's class number. It has yet to be standardised."""
    if len(features) > MOST_IMAGES:
        rows = torch.linspace(0, len(features) - 1, MOST_IMAGES).long()
        features, strata = features[rows], strata[rows]
    fitted, counts = Outliers(features.shape[1], classes), strata.bincount(minlength=classes)
    fitted.centre, fitted.spread = features.mean(0), spread_of(features)
    points = (features - fitted.centre).div_(fitted.spread)
    means = _sums(points, strata, classes) / counts.clamp(min=1)[:, None]
    residuals = points - means[strata]
    if rank := min(RANK, features.shape[1], (len(points) - int(counts.count_nonzero())) // IMAGES_FOR_A_DIRECTION):
        _, lengths, directions = torch.svd_lowrank(residuals, rank, niter=1)
        floor = SHRINKAGE * residuals.square().sum() / features.shape[1] + 1e-12
        fitted.directions[:, :rank], fitted.damping[:rank] = directions, 1 - (floor / (lengths**2 + floor)).sqrt()
    points, fitted.means = fitted.whitened(points), fitted.whitened(means)
    # A class is allowed part of what its own images score, each of them left out of its mean.
    others = ((fitted.means * counts[:, None])[strata] - points) / (counts[strata, None] - 1).clamp(min=1)
    own = torch.stack(
        [log_angle(F.cosine_similarity(points, others)), log_distance((points - others).square().mean(1))]
    )
    usual = (_sums(own.T, strata, classes).T + PRIOR_IMAGES * own.mean(1, keepdim=True)) / (counts + PRIOR_IMAGES)
    fitted.allowances = (usual * torch.tensor(ALLOWED_SHARES)[:, None]).contiguous()
    return fitted


def standardise(outliers: Outliers, scores: Tensor) -> Tensor:
    """Make the module give about mean 0 and deviation 1 on these held-out scores, and return them as it would."""
    prior, count = torch.tensor(PRIOR_SCORES), len(scores) + PRIOR_IMAGES
    outliers.offset = (scores.sum(0) + PRIOR_IMAGES * prior) / count
    outliers.scale = (((scores - outliers.offset).square().sum(0) + PRIOR_IMAGES * PRIOR_SPREAD**2) / count).sqrt()
    return (scores - outliers.offset) / outliers.scale


def _fit_appearance(fitted: Appearance, appearance: Tensor, strata: Tensor) -> None:
    statistics = appearance.shape[1]
    for number in range(len(fitted.centres)):
        fitted.centres[number] = (
            appearance[strata == number].quantile(0.5, dim=0) if number in strata else appearance[0]
        )
    residuals = (appearance - fitted.centres[strata]).double()
    lengths = residuals.norm(dim=1)
    ordinary = lengths <= STRAY * max(float(lengths.quantile(0.9)), 1)
    residuals, freedom = residuals[ordinary], max(1, int(ordinary.sum()) - len(fitted.centres))
    covariance = residuals.T @ residuals / freedom + LEAST_VARIATION**2 * torch.eye(statistics)
    fitted.whitening = torch.linalg.inv(torch.linalg.cholesky(covariance)).T.float().contiguous()
    # The tails are heavier than a normal distribution's, and with few images the covariance is uncertain too.
    if_normal = math.sqrt(statistics * stats.f.isf(APPEARANCE_ALARMS, statistics, freedom + statistics + 3))
    furthest = fitted.distance(appearance[ordinary]).quantile(1 - APPEARANCE_ALARMS)
    fitted.limit = (1.2 * furthest).clamp(min=1.3 * if_normal)
    structure = structure_of(appearance)
    margin = LEAST_VARIATION + 2 * structure.std(correction=0) / math.sqrt(len(structure))
    fitted.least_structure = structure.quantile(APPEARANCE_ALARMS) - margin


def _spread(values: Tensor) -> float:
    """The standard deviation, drawn toward 1 where there are few values."""
    return math.sqrt((float((values - values.mean()).square().sum()) + PRIOR_IMAGES) / (len(values) + PRIOR_IMAGES))


def _upper_limit(values: Tensor, share: float) -> float:
    """What this share of new values will exceed, if their upper half is that of a normal distribution.

    The largest few are cut down first: they may be strays, such as blank frames, and must not set the limit.
    """
    if not (count := len(values)):
        return float(stats.norm.isf(share))
    middle, top = values.quantile(torch.tensor([0.5, 0.975]))
    squares = float((values.clamp(middle, top) - middle).square().sum())
    spread = 1.05 * math.sqrt((squares + PRIOR_IMAGES) / (count / 2 + PRIOR_IMAGES))  # The factor makes up for the cut.
    return float(middle) + stats.t.isf(share, count / 2 + PRIOR_IMAGES) * spread * math.sqrt(1 + 1 / count)


def _set_thresholds(novelty: Novelty, scores: Tensor) -> None:
    """The lead is made to count as much as the angle."""
    outputs = scores[:, :-STRANGENESS]
    novelty.lead_weight.fill_(_spread(scores[:, -2]) / _spread(novelty.lead(outputs, outputs)) * (len(scores) > 1))
    novelty.angle_scale.fill_(_spread(novelty.evidence(scores)[:, 0]))
    pairs = zip(novelty.evidence(scores).T, (ANGLE_ALARMS, DISTANCE_ALARMS), strict=True)
    novelty.thresholds = torch.tensor([_upper_limit(values, share) for values, share in pairs], dtype=torch.float32)


def calibrated(
    outliers: Sequence[Sequence[Outliers]],
    levels: list[int],
    appearance: Tensor,
    strata: Tensor,
    scores: Tensor,
    target: ImageTarget,
) -> Novelty:
    """The whole measure, from standardised `outliers` by trunk and level, the `appearance` and `strata` of training
    images, and the held-out images' outputs, followed by their strangeness.
    """
    widths, classes = [len(own[0].centre) for own in outliers], len(outliers[0][0].means)
    shape = NoveltyShape(widths=widths, levels=levels, classes=classes, channels=appearance.shape[1] // STATISTICS)
    novelty = Novelty(shape, target.lead)
    novelty.outliers = nn.ModuleList(module for own in outliers for module in own)
    _fit_appearance(novelty.appearance, appearance, strata)
    _set_thresholds(novelty, scores)
    return novelty
