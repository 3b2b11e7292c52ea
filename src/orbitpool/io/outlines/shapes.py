"""One drawn shape as pixels. Points are (x, y) from the top left corner of the image."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from orbitpool.errors import InputError

UNNAMED = "object"
"""The class of a shape that names none."""


class Area(NamedTuple):
    box: tuple[slice, slice]
    mask: np.ndarray
    """Which pixels of the box it covers."""

    @classmethod
    def of(cls, mask: np.ndarray) -> "Area":
        """From a mask of the whole image."""
        rows, columns = (np.flatnonzero(mask.any(axis)) for axis in (1, 0))
        box = (slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)) if len(rows) else (slice(0, 0),) * 2
        return cls(box, mask[box] > 0)


@dataclass
class Shape:
    area: Area
    name: str = UNNAMED
    plane: int | None = None
    """Its slice of a stack; None for all of them."""
    may_be_region: bool = False
    """Whether it marks what has been labelled, and is no object, if other shapes lie inside it."""


@dataclass
class Sheet:
    """An image's size, and what a reader has found drawn on it."""

    height: int
    width: int
    shapes: list[Shape] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """A few words on each shape that has no area."""

    def check_size(self, height: int | None, width: int | None) -> None:
        if height and width and (height, width) != (self.height, self.width):
            raise InputError(
                f"it was drawn on {height} × {width} pixels, and its image has {self.height} × {self.width}"
            )

    def filled(self, rings: Sequence[np.ndarray]) -> Area:
        """The pixels whose centres lie inside an odd number of these closed lines, so that an inner one is a hole."""
        starts, ends = np.concatenate(rings), np.concatenate([np.roll(ring, -1, 0) for ring in rings])
        if not np.isfinite(starts).all():
            raise InputError("a coordinate is not a number")
        corners = np.array([np.floor(starts.min(0)), np.ceil(starts.max(0))]).clip(0, [self.width, self.height])
        (left, top), (right, bottom) = corners.astype(int).tolist()
        first, last = np.floor(np.sort([starts[:, 1], ends[:, 1]], axis=0) + 0.5).clip(top, bottom).astype(int)
        edges = np.repeat(np.arange(len(starts)), last - first)
        rows = first[edges] + np.arange(len(edges)) - np.searchsorted(edges, edges)
        (x, y), (across, down) = starts[edges].T, (ends - starts)[edges].T
        columns = np.floor(x + (rows + 0.5 - y) * across / down + 0.5).clip(left, right).astype(int)
        crossings = np.zeros((bottom - top, right - left + 1), bool)
        np.logical_xor.at(crossings, (rows - top, columns - left), True)
        return Area((slice(top, bottom), slice(left, right)), np.logical_xor.accumulate(crossings, axis=1)[:, :-1])

    def united(self, areas: Sequence[Area]) -> Area:
        if len(areas) == 1:
            return areas[0]
        whole = np.zeros((self.height, self.width), bool)
        for box, mask in areas:
            whole[box] |= mask
        return Area.of(whole)
