"""From patches to triangle codes summed over cells, in one pass that stores at most a dozen patches at a time."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from numba import float32
from torch import Tensor

from orbitpool.kernels.maxima import kernel, products
from orbitpool.kernels.processor import LANES, REGISTERS, allocate, flat
from orbitpool.kernels.threads import in_parallel
from orbitpool.kernels.tile import load, store, zeros
from orbitpool.kernels.tile_math import add, add_product, multiply, positive, root, subtract, total_of

# Patches encoded at once. With two registers each, their sums fill three quarters of the registers.
PATCH_ROWS = REGISTERS * 3 // 8


@cache
def _kernel(side: int, channels: int, width: int, epsilon: float) -> Any:
    line, size = side * channels, side * side * channels
    starts = tuple(row * size for row in range(PATCH_ROWS))

    @kernel
    def run(images: Any, plan: Any, model: Any, scratch: Any, out: Any, share: Any) -> None:
        corners, firsts, stride, image_size = plan
        factor, offset, panels, constant, codes = model
        patches, squares, distances, sums, closes = scratch
        cells, padded = len(firsts) - 1, len(constant)
        patch, row, lane = zeros(side, line), zeros(1, width), zeros(1, LANES)
        cell = share[0]
        image, at = cell // cells, firsts[cell % cells]
        last = firsts[cell % cells + 1]
        while cell < share[1]:
            filled = 0
            while filled < PATCH_ROWS and cell < share[1]:
                pixels = load(patch, images, image * image_size + corners[at], stride)
                pixels = subtract(pixels, total_of(pixels) / float32(size))
                variance = total_of(multiply(pixels, pixels)) / float32(max(size - 1, 1))
                store(multiply(pixels, float32(1) / np.sqrt(variance + float32(epsilon))), patches, filled * size, line)
                at += 1
                closes[filled] = cell if at == last else -1
                filled += 1
                if at == last:
                    cell += 1
                    image, at, last = cell // cells, firsts[cell % cells], firsts[cell % cells + 1]
            # Only the whitened patch's norm is needed, and a triangular factor gives that at half the cost.
            lengths = zeros(PATCH_ROWS, LANES)
            for first in range(0, size, LANES):
                part = add(zeros(PATCH_ROWS, LANES), load(lane, offset, first, 0))
                part = products(
                    part, patches[first:], starts, (1, 0, size - first), factor, first * (size + LANES), LANES
                )
                lengths = add_product(lengths, part, part)
            store(lengths, squares, 0, LANES)
            # A patch sums to zero, so its last value is redundant, and the squared norm is stored in its place.
            for index in range(PATCH_ROWS):
                patches[index * size + size - 1] = (
                    total_of(load(lane, squares, index * LANES, 0)) if index < filled else 0
                )
            for first in range(0, padded, width):
                part = add(zeros(PATCH_ROWS, width), load(row, constant, first, 0))
                part = products(part, patches, starts, (1, 0, size), panels, first * size, width)
                store(root(positive(part)), distances, first, padded)
            for index in range(filled):
                total, here = row, index * padded
                for first in range(0, padded, width):
                    total = add(total, load(row, distances, here + first, 0))
                mean = total_of(total) / float32(codes)
                for first in range(0, padded, width):
                    code = positive(subtract(mean, load(row, distances, here + first, 0)))
                    store(add(code, load(row, sums, first, 0)), sums, first, 0)
                if closes[index] >= 0:
                    target = out[closes[index] * codes :]
                    for code_index in range(codes):
                        target[code_index] = sums[code_index]
                    for first in range(0, padded, width):
                        store(row, sums, first, 0)

    return run


def cell_corners(
    rows: Sequence[range], columns: Sequence[range], width: int, channels: int
) -> tuple[np.ndarray, np.ndarray]:
    """Where each patch starts in a channels-last image, cell after cell, and where each cell starts in that list."""
    across = np.concatenate(columns)
    order = [
        np.argsort(np.tile(np.repeat(range(len(columns)), list(map(len, columns))), len(ys)), kind="stable")
        for ys in rows
    ]
    corners = [
        np.add.outer(np.array(ys) * width, across).ravel()[by_cell] for ys, by_cell in zip(rows, order, strict=True)
    ]
    sizes = np.outer(list(map(len, rows)), list(map(len, columns)))
    return np.concatenate(corners) * channels, np.cumsum([0, *sizes.ravel()])


def _padded(matrix: Tensor, multiple: int) -> Tensor:
    rows = -(-len(matrix) // multiple) * multiple
    result = allocate(rows, *matrix.shape[1:], zero=True)
    result[: len(matrix)] = matrix
    return result


class TriangleEncoder:
    """A patch dictionary, laid out for the kernel. Patches are flattened as (row, column, channel)."""

    def __init__(self, mean: Tensor, whitening: Tensor, centroids: Tensor, side: int, epsilon: float) -> None:
        mean, whitening, centroids = mean.double(), whitening.double(), centroids.double()
        self.codes, self.size = centroids.shape
        self.side, self.width = side, LANES if self.codes <= LANES else 2 * LANES
        self.run = _kernel(side, self.size // side**2, self.width, epsilon)
        triangular = torch.linalg.qr(whitening.T).R
        factor = allocate(-(-self.size // LANES), self.size, LANES, zero=True)
        for block, rows in enumerate(_padded(triangular, LANES).split(LANES)):
            factor[block] = rows.T
        weights = -2 * centroids @ whitening.T
        constant = centroids.square().sum(1) - weights @ mean
        weights = torch.cat([weights[:, :-1] - weights[:, -1:], torch.ones(self.codes, 1)], dim=1)
        panels = _padded(weights, self.width).unflatten(0, (-1, self.width)).mT
        tensors = factor, _padded(-triangular @ mean, LANES), allocate(*panels.shape).copy_(panels)
        self.model = *map(flat, (*tensors, _padded(constant, self.width))), self.codes

    def __call__(self, images: Tensor, rows: list[range], columns: list[range]) -> Tensor:
        """(image, height, width, channel) → (image, row, column, code). A range holds a cell's patch positions."""
        count, height, width, channels = images.shape
        corners, firsts = cell_corners(rows, columns, width, channels)
        plan = corners, firsts, width * channels, height * width * channels
        out, pixels = allocate(count, len(rows), len(columns), self.codes), flat(images.contiguous())
        padded = -(-self.codes // self.width) * self.width

        def task(*share: int) -> None:
            shapes = (PATCH_ROWS, self.size), (PATCH_ROWS, LANES), (PATCH_ROWS, padded), (padded,)
            scratch = *(flat(allocate(*shape, zero=True)) for shape in shapes), np.empty(PATCH_ROWS, np.int64)
            self.run(pixels, plan, self.model, scratch, flat(out), share)

        in_parallel(task, count * len(rows) * len(columns), count * firsts[-1] * self.size * (self.size + self.codes))
        return out
