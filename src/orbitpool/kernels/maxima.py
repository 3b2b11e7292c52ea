"""The two inner loops of "linear map, ReLU, maximum", forward and backward.

A convolution under 2×2 max-pooling and a linear layer under TI-pooling are the same computation: each
output is the largest of a few dot products, taken at different offsets of the input. Forward, the losers
never leave the registers. Backward, only winners above zero have a gradient, an eighth of a convolution's
outputs or a fiftieth of the paper's linear layer, so the work is a sum over short lists.
"""

from functools import cache
from typing import Any

import numba
import numpy as np

from orbitpool.kernels.compiling import cached_njit
from orbitpool.kernels.processor import LANES, REGISTERS
from orbitpool.kernels.tile import load, pieces, store
from orbitpool.kernels.tile_math import add, add_outer, add_product, if_above, rows

DEAD = 255  # Stored as the winner of an output that the ReLU set to zero. Real winners are below it.
GROUP = 4  # Candidates computed at once: one pooling window.

# Without reference counts, passing an array to a helper costs no atomic instruction.
kernel = cached_njit(error_model="numpy", _nrt=False)
helper = numba.njit(inline="always")


@cache
def panel_width(outputs: int) -> int:
    """How many outputs to compute at once: the most whose GROUP rows of sums and one of weights fit in registers."""
    fitting = (w for w in range(1, 6 * LANES) if len(pieces(w)) * (GROUP + 1) <= REGISTERS - 1 - LANES // 4)
    return max(width for width in fitting if outputs % width == 0)


@cache
def list_tile(segments: int, length: int) -> tuple[int, int]:
    """The largest (rows, width) that divides a patch of `segments` × `length` and fits in the registers."""
    shapes = ((r, w) for r in (segments, 1) for w in range(1, 16 * LANES + 1) if length % w == 0)
    return max(((r, w) for r, w in shapes if r * len(pieces(w)) <= REGISTERS * 3 // 4), key=np.prod)


@helper
def products(total: Any, x: Any, starts: Any, patch: Any, panel: Any, at: int, width: int) -> Any:
    """Add to `total` the dot products of the weight panel at `at` with the patches of x at `starts`.

    `patch` is (segments, stride, length): a patch is that many runs of `length` values, `stride` apart.
    """
    segments, stride, length = patch
    for segment in range(segments):
        for step in range(segment * stride, segment * stride + length):
            total = add_outer(total, x, starts, step, panel, at)
            at += width
    return total


@helper
def keep_largest(best: Any, winner: Any, total: Any, bias: Any, first: int) -> Any:
    """Update the running maximum with GROUP candidates numbered from `first`. Ties keep the earlier."""
    candidates = rows(total)
    for row in range(GROUP):
        value = add(candidates[row], bias)
        winner = if_above(value, best, first + row, winner)
        best = if_above(value, best, value, best)
    return best, winner


@helper
def add_list(zero: Any, target: Any, source: Any, entries: Any, start: int, stop: int) -> None:
    """target += Σ gradient × source, over `entries[start:stop]`: (offsets into the source, gradients).

    `target` and `source` are (array, offset, stride between the tile's rows).
    """
    offsets, gradients = entries
    total = zero
    for entry in range(start, stop):
        at = numba.uint64(entry)
        total = add_product(total, gradients[at], load(zero, source[0], source[1] + offsets[at], source[2]))
    store(add(total, load(zero, target[0], target[1], target[2])), target[0], target[1], target[2])
