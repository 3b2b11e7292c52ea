"""Each point's nearest centroid, without storing the distances: the inner step of k-means."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from orbitpool.kernels.maxima import GROUP, keep_largest, kernel, panel_width, products
from orbitpool.kernels.processor import LANES, allocate, flat
from orbitpool.kernels.threads import in_parallel
from orbitpool.kernels.tile import store, zeros
from orbitpool.kernels.tile_math import add

PANEL_WIDTH = panel_width(20 * LANES)  # The number of points that are compared with the centroids at once.


@kernel
def _run(panels: Any, centroids: Any, size: int, out: Any, share: Any) -> None:
    row = zeros(1, PANEL_WIDTH)
    for panel in range(share[0], share[1]):
        best, winner = add(row, -np.inf), row
        for first in range(0, len(centroids) // size, GROUP):
            starts = first * size, (first + 1) * size, (first + 2) * size, (first + 3) * size
            scores = products(
                zeros(GROUP, PANEL_WIDTH),
                centroids,
                starts,
                (1, 0, size),
                panels,
                panel * size * PANEL_WIDTH,
                PANEL_WIDTH,
            )
            best, winner = keep_largest(best, winner, scores, row, first)
        store(winner, out, panel * PANEL_WIDTH, 0)


class Nearest:
    """Finds the nearest centroid for each of a fixed set of points.

    The nearest c has the largest x·c − ‖c‖²/2. A column of ones is appended to the points to supply the second term.
    """

    def __init__(self, points: Tensor) -> None:
        self.count = len(points)
        panels = (
            F.pad(F.pad(points, (0, 1), value=1), (0, 0, 0, -self.count % PANEL_WIDTH))
            .unflatten(0, (-1, PANEL_WIDTH))
            .mT
        )
        self.panels = allocate(*panels.shape).copy_(panels)

    def __call__(self, centroids: Tensor) -> Tensor:
        rows = torch.cat([centroids, -centroids.square().sum(1, keepdim=True) / 2], dim=1)
        rows = torch.cat([rows, rows[-1:].expand(-len(rows) % GROUP, -1)])
        out = allocate(len(self.panels) * PANEL_WIDTH)
        arguments = flat(self.panels), flat(rows), rows.shape[1], flat(out)
        in_parallel(lambda *share: _run(*arguments, share), len(self.panels), self.count * rows.numel())
        return out[: self.count].long()
