"""Multi-head self-attention, in float32."""

from typing import Any

from numba import uint64

from orbitpool.kernels.maxima import helper
from orbitpool.kernels.processor import LANES
from orbitpool.kernels.quantised.instructions import PANEL, ROWS, layer
from orbitpool.kernels.quantised.products import six_starts
from orbitpool.kernels.tile import load, store, zeros
from orbitpool.kernels.tile_math import add, add_outer, add_product, divide, larger, multiply, rows, subtract


def scratch_size(tokens: int, head_width: int) -> int:
    """The room that `attend` needs for one head's transposed queries and its scores."""
    return (head_width + tokens) * -(-tokens // PANEL) * PANEL


@helper
def _exp(x: Any) -> Any:
    """The exponential of x ≤ 0, to 1e-5: a Taylor series at x / 64, squared six times."""
    small = multiply(larger(x, -20), 1 / 64)
    series = add_product(1 / 2, small, add_product(1 / 6, small, 1 / 24))
    result = add_product(1, small, add_product(1, small, series))
    for _ in range(6):
        result = multiply(result, result)
    return result


@layer
def _softmax_down_columns(memory: Any, start: int, tokens: int, pitch: int) -> None:
    vector = zeros(1, LANES)
    for column in range(start, start + tokens, LANES):
        highest, total = load(vector, memory, column, 0), vector
        for key in range(tokens):
            highest = larger(highest, load(vector, memory, column + key * pitch, 0))
        for key in range(tokens):
            weight = _exp(subtract(load(vector, memory, column + key * pitch, 0), highest))
            store(weight, memory, column + key * pitch, 0)
            total = add(total, weight)
        inverse = divide(1, total)
        for key in range(tokens):
            store(multiply(load(vector, memory, column + key * pitch, 0), inverse), memory, column + key * pitch, 0)


@layer
def _product(memory: Any, left: Any, right: Any, target: Any, shape: Any) -> None:
    """A matrix product of `shape` = (rows, depth, columns), which is computed in whole panels of columns.

    `left` is (offset, stride of rows, stride of depth). `right` and `target` are (offset, stride of rows).
    """
    count, depth, columns = shape
    for first in range(0, columns, PANEL):
        for top in range(0, count, ROWS):
            starts, total = six_starts(left[0] + top * left[1], left[1], count - top), zeros(ROWS, PANEL)
            for at in range(depth):
                total = add_outer(total, memory, starts, at * left[2], memory, right[0] + at * right[1] + first)
            sums = rows(total)
            for row in range(min(ROWS, count - top)):
                store(sums[row], memory, target[0] + (top + row) * target[1] + first, 0)


@layer
def attend(step: Any, memory: Any) -> None:
    """Each source row is a token's scaled query, its key and its value. A head is `length` channels wide."""
    tokens, channels, width = step.rows, step.channels, step.length
    pitch = (tokens + PANEL - 1) // PANEL * PANEL
    queries, scores = step.scratch, step.scratch + width * pitch
    for at in range(queries, scores, LANES):
        store(zeros(1, LANES), memory, at, 0)
    for head in range(step.source, step.source + channels, width):
        for token in range(tokens):
            for channel in range(width):
                memory[uint64(queries + channel * pitch + token)] = memory[
                    uint64(head + 3 * token * channels + channel)
                ]
        keys, values = (head + channels, 3 * channels, 1), (head + 2 * channels, 3 * channels)
        _product(memory, keys, (queries, pitch), (scores, pitch), (tokens, width, tokens))  # (key, query)
        _softmax_down_columns(memory, scores, tokens, pitch)
        target = step.target + head - step.source, channels
        _product(memory, (scores, 1, pitch), values, target, (tokens, tokens, width))
