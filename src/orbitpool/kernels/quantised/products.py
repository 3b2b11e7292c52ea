"""Convolutions and linear layers as matrix products, in 8-bit integers or in float32.

Each input patch is quantised with a range of its own, so that a bright spot costs no precision elsewhere in the image.
"""

from typing import Any

import numpy as np
from numba import float32

from orbitpool.kernels.gelu import gelu
from orbitpool.kernels.maxima import helper
from orbitpool.kernels.processor import LANES
from orbitpool.kernels.quantised.instructions import CACHE_LINE, PACKED, PANEL, ROWS, Activation, layer
from orbitpool.kernels.tile import load, prefetch, store, zeros
from orbitpool.kernels.tile_math import (
    add,
    add_outer,
    add_product,
    from_integers,
    larger,
    largest_of,
    multiply,
    positive,
    rows,
    smaller,
)


@helper
def six_starts(first: int, step: int, left: int) -> Any:
    """The offsets of `ROWS` rows that lie `step` apart. If fewer than that are `left`, the last one is repeated."""
    last = first + (left - 1) * step
    return (
        first,
        min(first + step, last),
        min(first + 2 * step, last),
        min(first + 3 * step, last),
        min(first + 4 * step, last),
        min(first + 5 * step, last),
    )


@layer
def quantise(step: Any, memory: Any, quantised: Any, constants: Any, table: Any) -> None:
    """Write each patch x as whole numbers q from 0 to 255, with gain × x ≈ low + scale × q.

    The scratch gets each patch's scale and low.
    """
    vector, written = zeros(1, LANES), step.target * PACKED
    segments, stride, length = step.segments, step.stride, step.length
    for row in range(step.rows):
        start, lowest, highest = step.source + table[step.starts + row], vector, vector
        for segment in range(segments):
            for at in range(0, length, LANES):
                values = load(vector, memory, start + segment * stride + at, 0)
                values = multiply(values, load(vector, constants, step.gain + at, 0))
                lowest, highest = smaller(lowest, values), larger(highest, values)
        below = largest_of(multiply(lowest, -1))
        # One step is kept spare, so that zero can be put on a whole number.
        scale = max(largest_of(highest) + below, float32(1e-20)) * float32(1 / 254)
        inverse = float32(1) / scale
        zero = np.ceil(below * inverse)
        memory[step.scratch + 2 * row], memory[step.scratch + 2 * row + 1] = scale, -zero * scale
        for segment in range(segments):
            for at in range(0, length, LANES):
                values = load(vector, memory, start + segment * stride + at, 0)
                values = multiply(values, load(vector, constants, step.gain + at, 0))
                store(add_product(zero + float32(0.5), values, inverse), quantised, written, 0)
                written += LANES


@helper
def _finish(values: Any, step: Any, memory: Any, at: int) -> None:
    """Add the residual to a row's values, activate them and store them."""
    if step.residual >= 0:
        values = add(values, load(values, memory, step.residual + at, 0))
    if step.activation == Activation.RELU.value:
        values = positive(values)
    elif step.activation == Activation.GELU.value:
        values = gelu(values)
    store(values, memory, step.target + at, 0)


@layer
def integer_product(step: Any, memory: Any, packed: Any, constants: Any, weights: Any) -> None:
    """Multiply the result of `quantise` with quantised weights. `packed` is the memory, read as int32."""
    line, count, channels, length = zeros(1, PANEL), step.rows, step.channels, step.length
    for panel in range((channels + PANEL - 1) // PANEL):
        first = min(panel * PANEL, channels - PANEL)  # The last panel overlaps the one before it.
        start = step.weights + panel * PANEL * length
        ahead = start + PANEL * length
        for top in range(0, count, ROWS):
            starts, total = six_starts(step.source + top * length, length, count - top), zeros(ROWS, PANEL)
            # A transformer's weights don't fit in the cache, so the next panel is fetched while this one is used.
            advance = CACHE_LINE if ahead < start + 2 * PANEL * length else 0
            for at in range(length):
                prefetch(weights, ahead)
                ahead += advance
                total = add_outer(total, packed, starts, at, weights, start + at * PANEL)
            sums = rows(from_integers(total))
            for row in range(min(ROWS, count - top)):
                scale, low = memory[step.scratch + 2 * (top + row)], memory[step.scratch + 2 * (top + row) + 1]
                values = load(line, constants, step.bias + first, 0)
                values = add_product(values, load(line, constants, step.sums + first, 0), low)
                values = add_product(values, multiply(load(line, constants, step.gain + first, 0), scale), sums[row])
                _finish(values, step, memory, (top + row) * channels + first)


@layer
def float_product(step: Any, memory: Any, constants: Any, table: Any) -> None:
    """The same in float32, straight from the source's patches."""
    line, count, channels = zeros(1, PANEL), step.rows, step.channels
    for panel in range((channels + PANEL - 1) // PANEL):
        first = min(panel * PANEL, channels - PANEL)
        for top in range(0, count, ROWS):
            a, b, c, d, e, f = six_starts(step.starts + top, 1, count - top)
            starts, total = (table[a], table[b], table[c], table[d], table[e], table[f]), zeros(ROWS, PANEL)
            weight = step.weights + panel * PANEL * step.segments * step.length
            for segment in range(step.segments):
                for at in range(step.length):
                    total = add_outer(
                        total, memory, starts, step.source + segment * step.stride + at, constants, weight
                    )
                    weight += PANEL
            sums = rows(total)
            for row in range(min(ROWS, count - top)):
                values = add(sums[row], load(line, constants, step.bias + first, 0))
                _finish(values, step, memory, (top + row) * channels + first)
