"""Choose a few images that together stand for many: greedy facility location on the cosines of their features."""

import heapq

import torch
import torch.nn.functional as F
from torch import Tensor

from orbitpool.targets.linear_heads import spread_of


def directions(features: Tensor, reference: Tensor | None = None) -> Tensor:
    """Unit vectors of (image, feature), standardised as the `reference` features, or else these, would be."""
    reference = features if reference is None else reference
    return F.normalize((features - reference.mean(0)).div_(spread_of(reference)))


def cover(points: Tensor, weights: Tensor, count: int) -> list[int]:
    """Up to `count` of the unit vectors. Each adds the most to the weighted similarity of all to their nearest pick."""
    similarities, covered, picks = points @ points.T, torch.zeros(len(points)), list[int]()

    def entry(point: int) -> tuple[float, int]:
        return -float((similarities[point] - covered).clamp_(min=0) @ weights), point

    heap = sorted(map(entry, range(len(points))))
    while heap and len(picks) < count:
        # A gain can only shrink, so one that is still ahead of the others' earlier gains is the greatest.
        best = entry(heapq.heappop(heap)[1])
        if heap and best > heap[0]:
            heapq.heappush(heap, best)
        else:
            picks.append(best[1])
            covered = torch.maximum(covered, similarities[best[1]])
    return picks
