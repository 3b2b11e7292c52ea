"""Train a classifier: teach the trunks, measure on held-out images, then let those teach too."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from orbitpool.nn import TIPool
from orbitpool.nn.models import PooledClassifier
from orbitpool.training import heads
from orbitpool.training.course import Course
from orbitpool.training.recipes import Lesson

FINISH = 0.2  # The share of the steps that comes after the held-out images have joined.
HEAD_IMAGES = 20_000
FEW_HELD, ZOOMS = 64, (0.7, 1.4)  # So few held-out images rarely hold a mistake to calibrate on; rescaled, they do.


class _Rows(NamedTuple):
    taught: Tensor
    hidden: Tensor
    trial: Tensor
    """Those of `taught` that the head which scores `hidden` is fitted on."""
    final: Tensor
    """Those of all that the last head is fitted on."""


def _some(rows: Tensor, labels: Tensor, limit: int) -> Tensor:
    """At most `limit` of `rows`, taken from each class in turn."""
    rows = rows[torch.randperm(len(rows))]
    rows = rows[labels[rows].argsort(stable=True)]
    counts = labels[rows].bincount()
    place = torch.arange(len(rows)) - (counts.cumsum(0) - counts)[labels[rows]]
    return rows[place.argsort(stable=True)[: max(limit, 2 * len(counts))]].sort().values


def _train_trunk(
    course: Course, lesson: Lesson, pool: TIPool, rows: _Rows, curve: list[float]
) -> tuple[tuple[Tensor, Tensor], Tensor]:
    """Its head's weight and bias, and the scores of the held-out images, as they are and then rescaled."""
    labels, classes, title = course.labels, int(course.labels.max()) + 1, f"Pooling {lesson.trunk.name}"
    again = bool(lesson.steps and lesson.finish and len(rows.hidden))

    def head(features: Tensor, of: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
        chosen = features[torch.searchsorted(of, wanted)]
        return heads.ridge(chosen, labels[wanted], classes, taught=not lesson.trunk.frozen)

    if lesson.steps:
        width = course.features(pool, rows.taught[:1], title).shape[1]
        nn.init.zeros_((linear := nn.Linear(width, classes)).weight)
        tutor = nn.Sequential(nn.BatchNorm1d(width, affine=lesson.scratch), nn.Dropout(0.1), linear)
        curve += course.teach(lesson, pool, tutor.to(course.run.device), rows.taught, 1 - FINISH * again, not again)
    pooled = torch.cat([rows.trial, rows.hidden, *[rows.final] * (not again)]).unique()
    features, scores = course.features(pool, pooled, title), torch.zeros(0, classes)
    if len(rows.hidden):
        harder = [course.features(pool, rows.hidden, title, zoom) for zoom in ZOOMS if len(rows.hidden) < FEW_HELD]
        held = torch.cat([features[torch.searchsorted(pooled, rows.hidden)], *harder])
        scores = F.linear(held, *head(features, pooled, rows.trial))
    if again:
        curve += course.teach(lesson, pool, tutor, torch.arange(len(labels)), FINISH, True)
        pooled, features = rows.final, course.features(pool, rows.final, title)
    return head(features, pooled, rows.final), scores


def train_classifier(
    course: Course, pools: list[TIPool], held: Tensor
) -> tuple[PooledClassifier, np.ndarray, list[float]]:
    """The network, whether each held-out image was right before it joined, and the loss curve."""
    labels, taught, hidden = course.labels, (~held).nonzero()[:, 0], held.nonzero()[:, 0]
    limit = min(HEAD_IMAGES, course.recipe.head_copies // len(course.transforms))
    trial = _some(taught, labels, limit if limit > len(labels) else limit // 2)
    rows, curve = _Rows(taught, hidden, trial, _some(torch.arange(len(labels)), labels, limit)), list[float]()
    pairs = zip(course.recipe.lessons, pools, strict=True)
    results = [_train_trunk(course, lesson, pool.to(course.run.device), rows, curve) for lesson, pool in pairs]
    scores, true = torch.stack([scores for _, scores in results]).double().numpy(), labels[hidden].numpy()
    gains = heads.blend(scores, np.resize(true, scores.shape[1])).tolist()
    weights, biases = ([gain * head[k] for gain, (head, _) in zip(gains, results, strict=True)] for k in (0, 1))
    network = PooledClassifier.with_head(pools, torch.cat(weights, dim=1), torch.stack(biases).sum(0))
    return network.eval(), heads.cross_checked(scores[:, : len(true)], true), curve
