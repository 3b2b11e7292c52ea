"""The layers between the matrix products. They work in float32."""

from typing import Any

import numpy as np
from numba import float32

from orbitpool.kernels.depthwise import convolve_padded
from orbitpool.kernels.processor import LANES
from orbitpool.kernels.quantised.instructions import layer
from orbitpool.kernels.tile import load, store, zeros
from orbitpool.kernels.tile_math import add, add_product, larger, multiply, subtract, total_of


@layer
def pad(step: Any, memory: Any) -> None:
    """Copy `rows` lines of `length` numbers into the middle of lines of `stride`, with `segments` lines of zeros above
    and below."""
    vector, margin, left = zeros(1, LANES), step.segments, (step.stride - step.length) // 2
    for line in range(step.rows + 2 * margin):
        target, inside = step.target + line * step.stride, margin <= line < margin + step.rows
        for at in range(0, left if inside else step.stride - left, LANES):
            store(vector, memory, target + at, 0)
        for at in range(step.stride - left, step.stride, LANES):
            store(vector, memory, target + at, 0)
        for at in range(0, step.length if inside else 0, LANES):
            store(
                load(vector, memory, step.source + (line - margin) * step.length + at, 0), memory, target + left + at, 0
            )


@layer
def depthwise(step: Any, memory: Any, constants: Any) -> None:
    """Convolve each channel of a padded map with its own filter, to give `rows` lines of `length` pixels."""
    weights, bias, shape = (constants, step.weights), (constants, step.bias), (step.rows, step.length, step.channels)
    convolve_padded((memory, step.source), weights, bias, (memory, step.target), shape)


@layer
def normalise(step: Any, memory: Any, constants: Any) -> None:
    """Layer normalisation. Only the first `length` of a row's channels are real; the others are zero."""
    vector, channels, share = zeros(1, LANES), step.channels, float32(1 / step.length)
    for row in range(step.rows):
        start, total, squares = step.source + row * channels, vector, vector
        for at in range(0, channels, LANES):
            values = load(vector, memory, start + at, 0)
            total, squares = add(total, values), add_product(squares, values, values)
        mean = total_of(total) * share
        variance = max(total_of(squares) * share - mean * mean, float32(0))
        inverse = float32(1) / np.sqrt(variance + float32(step.number))
        for at in range(0, channels, LANES):
            values = multiply(subtract(load(vector, memory, start + at, 0), mean), inverse)
            gain, bias = load(vector, constants, step.gain + at, 0), load(vector, constants, step.bias + at, 0)
            store(add_product(bias, values, gain), memory, step.target + row * channels + at, 0)


@layer
def max_pool(step: Any, memory: Any, table: Any) -> None:
    """Each channel's maximum over each patch, for a map with no negative numbers."""
    vector, channels = zeros(1, LANES), step.channels
    for row in range(step.rows):
        for channel in range(0, channels, LANES):
            highest, start = vector, step.source + table[step.starts + row] + channel
            for segment in range(step.segments):
                for at in range(0, step.length, channels):
                    highest = larger(highest, load(vector, memory, start + segment * step.stride + at, 0))
            store(highest, memory, step.target + row * channels + channel, 0)


@layer
def add_positions(step: Any, memory: Any, constants: Any) -> None:
    """A transformer's input: its class token, then the patches' rows, each with its position embedding added."""
    vector = zeros(1, LANES)
    for at in range(0, step.rows * step.channels, LANES):
        patch = load(vector, memory, step.source + at - step.channels, 0) if at >= step.channels else vector
        store(add(patch, load(vector, constants, step.weights + at, 0)), memory, step.target + at, 0)


@layer
def pool_regions(step: Any, memory: Any, constants: Any) -> None:
    """Three rows from a map: each channel's weighted sum under each of two regions, and its maximum."""
    vector, pair, channels = zeros(1, LANES), zeros(2, LANES), step.channels
    for channel in range(0, channels, LANES):
        store(pair, memory, step.target + channel, channels)
        store(load(vector, memory, step.source + channel, 0), memory, step.target + 2 * channels + channel, 0)
    for row in range(step.rows):
        for channel in range(0, channels, LANES):
            values, target = load(vector, memory, step.source + row * channels + channel, 0), step.target + channel
            weights = load(pair, constants, step.weights + 2 * row * channels + channel, channels)
            store(add_product(load(pair, memory, target, channels), weights, values), memory, target, channels)
            highest = larger(load(vector, memory, target + 2 * channels, 0), values)
            store(highest, memory, target + 2 * channels, 0)
