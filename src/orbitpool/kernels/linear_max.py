"""A linear layer, ReLU and the maximum over Φ in one pass."""

import math
from functools import cache
from typing import Any

import numpy as np
import torch
from numba import uint64
from torch import Tensor

from orbitpool.kernels.compiling import cached_njit
from orbitpool.kernels.maxima import DEAD, GROUP, add_list, keep_largest, kernel, list_tile, panel_width, products
from orbitpool.kernels.processor import BFLOAT16_DOT, LANES, allocate, flat
from orbitpool.kernels.threads import in_parallel
from orbitpool.kernels.tile import load, store, zeros
from orbitpool.kernels.tile_math import add


@cache
def _forward_kernel(width: int) -> Any:
    @kernel
    def run(x: Any, weight: Any, bias: Any, scratch: Any, out: Any, won: Any, shape: Any, share: Any) -> None:
        numbers, elements, panel = scratch  # The first two are one buffer, as numbers and as packed pairs.
        copies, images, inputs, depth = shape
        zero, row, outputs = zeros(GROUP, width), zeros(1, width), len(bias)
        for first in range(share[0] * width, share[1] * width, width):
            for at in range(0, width * inputs, width):
                store(load(row, weight, first * inputs + at, 0), numbers, at, 0)
            for step in range(depth):
                for column in range(width):
                    panel[uint64(step * width + column)] = elements[uint64(column * depth + step)]
            for image in range(images):
                best, winner = row, add(row, DEAD)
                # The last group is padded by repeating the last copy. A repeat never wins, since ties keep the earlier.
                start, step, last = image * depth, images * depth, ((copies - 1) * images + image) * depth
                for copy in range(0, copies, GROUP):
                    at = start + copy * step
                    starts = at, min(at + step, last), min(at + 2 * step, last), min(at + 3 * step, last)
                    total = products(zero, x, starts, (1, 0, depth), panel, 0, width)
                    best, winner = keep_largest(best, winner, total, load(row, bias, first, 0), copy)
                store(best, out, image * outputs + first, 0)
                store(winner, won, image * outputs + first, 0)

    return run


@cached_njit()
def _grouped(keys: Any, offsets: Any, gradients: Any, groups: int) -> Any:
    """A counting sort: where each group starts, and its (offsets, gradients)."""
    starts = np.zeros(groups + 1, np.int64)
    for key in keys:
        starts[key + 1] += 1
    starts = np.cumsum(starts)
    filled, entries = starts.copy(), (np.empty(len(keys), np.int32), np.empty_like(gradients))
    for index, key in enumerate(keys):
        entries[0][filled[key]], entries[1][filled[key]] = offsets[index], gradients[index]
        filled[key] += 1
    return starts, entries


@cache
def _sum_kernel(width: int) -> Any:
    @kernel
    def run(source: Any, block: Any, starts: Any, entries: Any, target: Any, inputs: int, share: Any) -> None:
        zero = zeros(1, width)
        for first in range(share[0] * width, share[1] * width, width):
            for row in range(len(block) // width):
                store(load(zero, source, row * inputs + first, 0), block, row * width, 0)
            for row in range(len(starts) - 1):
                add_list(zero, (target, row * inputs + first, 0), (block, 0, 0), entries, starts[row], starts[row + 1])

    return run


def _sparse_product(rows: Any, columns: Any, values: Any, source: Tensor, like: Tensor) -> Tensor:
    """S @ source for the sparse S[rows, columns] = values, a cache-sized block of columns at a time."""
    inputs = source.shape[-1]
    width = list_tile(1, math.gcd(inputs, 8 * LANES) if inputs % (4 * LANES) == 0 else inputs)[1]
    target = allocate(*like.shape, dtype=like.dtype, zero=True)
    starts, entries = _grouped(rows, columns * width, values, target.numel() // inputs)
    run = _sum_kernel(width)

    def task(*share: int) -> None:
        block = allocate(source.numel() // inputs, width)
        run(flat(source), flat(block), starts, entries, flat(target), inputs, share)

    in_parallel(task, inputs // width, GROUP * (len(values) * inputs + target.numel()))
    return target


def forward(x: Tensor, weight: Tensor, bias: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The maxima and their winners, (image, output), for x of (transform, image, input)."""
    outputs, inputs = weight.shape
    width = panel_width(outputs)
    paired = dtype == torch.bfloat16 and BFLOAT16_DOT and inputs % 2 == 0 and width % 8 == 0
    number, element = (torch.bfloat16, torch.uint32) if paired else (torch.float32, torch.float32)
    x = x.to(number).view(element)
    out = allocate(x.shape[1], outputs, dtype=dtype)
    won = allocate(*out.shape, dtype=torch.uint8)
    run = _forward_kernel(width)

    def task(*share: int) -> None:
        numbers, panel = allocate(width, inputs, dtype=number), allocate(x.shape[-1], width, dtype=element)
        scratch = flat(numbers), flat(numbers.view(element)), flat(panel)
        shape = *x.shape[:2], inputs, x.shape[-1]
        run(flat(x), flat(weight), flat(bias), scratch, flat(out), flat(won), shape, share)

    in_parallel(task, outputs // width, len(x) * out.numel() * inputs)
    return out, won


def backward(grad: Tensor, x: Tensor, weight: Tensor, won: Tensor, to_input: bool) -> list[Tensor]:
    """Gradients of x (empty unless `to_input`), the weight and the bias. Sums are in float32."""
    live = np.where(won.numpy() == DEAD, np.float32(0), grad.float().numpy())
    images, outputs = np.nonzero(live)
    values, copies = live[images, outputs], won.numpy()[images, outputs].astype(np.int64) * len(won) + images
    outputs = np.ascontiguousarray(outputs)
    grad_x = _sparse_product(copies, outputs, values, weight, x) if to_input else x.new_empty(0)
    return [grad_x, _sparse_product(outputs, copies, values, x, weight), torch.from_numpy(live.sum(0))]
