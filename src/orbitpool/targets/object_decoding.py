"""From a network's maps to numbered objects. No step depends on the order of the pixels, so objects turn with them."""

import numpy as np
from pydantic import BaseModel, Field
from scipy import ndimage

from orbitpool.kernels.flows import path_ends

EIGHT = np.ones((3, 3))  # Pixels that meet at a corner are connected.


def renumbered(labels: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The objects for which `kept[number]` holds, numbered from 1 in the same order."""
    kept = kept & (np.arange(len(kept)) > 0)
    return (kept.cumsum() * kept).astype(np.int32)[labels]


class Decoding(BaseModel, frozen=True):
    """Each pixel inside an object follows the flow until it meets a core, or comes to rest.

    Cores, and the places of rest, that touch make one object. Depth alone would break long objects apart, and the flow
    alone splits round ones, so held-out images choose `core`.
    """

    steps: int = Field(gt=0, le=100_000)
    """The longest path, in pixels."""
    least_area: int
    reach: int = Field(default=1, ge=0, le=1000)
    """Places of rest are grown by this many pixels."""
    inside: float = 0.4
    """The probability above which a pixel belongs to an object."""
    core: float = 1
    """The depth above which a pixel belongs to a core; 1 for no cores."""
    least_depth: float = 0.5
    """An object whose deepest pixel is under this is dropped. The network predicts little depth where it is unsure."""

    def __call__(self, maps: np.ndarray) -> np.ndarray:
        """(height, width) numbers from (height, width, 4) maps: probability, depth and the two parts of the flow."""
        inside = maps[..., 0] > self.inside
        starts, cores = np.flatnonzero(inside), inside & (maps[..., 1] > self.core)
        ends = path_ends(maps[..., 2:] * inside[..., None], starts, cores, self.steps)
        rests = np.zeros(inside.shape, bool)
        rests.ravel()[ends] = True
        basins, count = ndimage.label(cores | ndimage.maximum_filter(rests & ~cores, 2 * self.reach + 1), EIGHT)
        labels, numbers = np.zeros(inside.shape, np.int32), basins.ravel()[ends]
        labels.ravel()[starts] = numbers
        deep = np.bincount(numbers, maps[..., 1][inside] >= self.least_depth, count + 1) > 0
        return renumbered(labels, deep & (np.bincount(numbers, minlength=count + 1) >= self.least_area))
