"""Convolution, ReLU and 2×2 max-pooling in one pass over channels-last images."""

from functools import cache
from typing import Any

import numpy as np
import torch
from numba import float32, uint64
from torch import Tensor

from orbitpool.kernels.maxima import (
    DEAD,
    GROUP,
    add_list,
    helper,
    keep_largest,
    kernel,
    list_tile,
    panel_width,
    products,
)
from orbitpool.kernels.ops import pooled_size
from orbitpool.kernels.processor import BFLOAT16_DOT, allocate, flat
from orbitpool.kernels.threads import in_parallel
from orbitpool.kernels.tile import load, store, zeros
from orbitpool.kernels.tile_math import add


@helper
def _copy_rows(piece: Any, count: int, length: int, source: Any, target: Any) -> None:
    """Copy `count` rows between two (array, offset, stride). `piece` is (a tile, its width)."""
    for row in range(count):
        for at in range(0, length, piece[1]):
            values = load(piece[0], source[0], source[1] + row * source[2] + at, 0)
            store(values, target[0], target[1] + row * target[2] + at, 0)


@cache
def _forward_kernel(width: int, size: int, depth: int) -> Any:
    """Build the forward kernel for panels of `width` outputs, `size` × `size` filters and `depth` elements a pixel."""

    @kernel
    def run(x: Any, padded: Any, panels: Any, bias: Any, out: Any, won: Any, shape: Any, share: Any) -> None:
        height, across, pad, down, right = shape
        line, stride, outputs = across * depth, (across + 2 * pad) * depth, len(bias)
        zero, row = zeros(GROUP, width), zeros(1, width)
        for image in range(share[0], share[1]):
            for y in range(height):
                source, target = uint64((image * height + y) * line), uint64((y + pad) * stride + pad * depth)
                for at in range(uint64(line)):
                    padded[target + at] = x[source + at]
            for first in range(0, outputs, width):
                for y in range(down):
                    for column in range(right):
                        top = 2 * y * stride + 2 * column * depth
                        starts = top, top + depth, top + stride, top + stride + depth
                        patch, at = (size, stride, size * depth), first * size * size * depth
                        total = products(zero, padded, starts, patch, panels, at, width)
                        best, winner = keep_largest(row, add(row, DEAD), total, load(row, bias, first, 0), 0)
                        at = ((image * down + y) * right + column) * outputs + first
                        store(best, out, at, 0)
                        store(winner, won, at, 0)

    return run


@cache
def _backward_kernel(size: int, depth: int, outputs: int, to_input: bool) -> Any:
    """Build the backward kernel. It lists the winners by output and by corner, then sums over those lists."""
    length, patch = size * depth, size * size * depth
    tile_rows, width = list_tile(size, length)
    piece_width, pixel_width = list_tile(1, outputs)[1], list_tile(1, depth)[1]

    @kernel
    def run(given: Any, results: Any, scratch: Any, shape: Any, share: Any) -> None:
        x, weight, grad, won = given
        grad_x, grad_weight, grad_bias = results
        padded, grad_padded, window, by_output, by_corner, filled, corner_filled = scratch
        height, across, pad, down, right = shape
        line, stride = across * depth, (across + 2 * pad) * depth
        inside, room = pad * stride + pad * depth, len(by_output[0]) // outputs
        zero, pixel = zeros(tile_rows, width), (zeros(1, pixel_width), pixel_width)
        for image in range(share[0], share[1]):
            _copy_rows(pixel, height, line, (x, image * height * line, line), (padded, inside, stride))
            for index in range(down * right):
                at, top = (
                    (image * down * right + index) * outputs,
                    2 * (index // right * stride + index % right * depth),
                )
                if index % room == 0:
                    for output in range(outputs):
                        filled[output] = output * room
                _copy_rows((zeros(1, piece_width), piece_width), 1, outputs, (grad, at, 0), (window, 0, 0))
                for corner in range(GROUP):
                    corner_filled[corner] = corner * outputs
                # Always write the entry, but advance only if the ReLU passed it: a branch would be unpredictable.
                for output in range(uint64(outputs)):
                    winner, gradient = won[uint64(at) + output], window[output]
                    alive, corner = winner != DEAD, winner & 3
                    slot = filled[output]
                    by_output[0][slot] = top + (corner >> 1) * stride + (corner & 1) * depth
                    by_output[1][slot] = gradient
                    filled[output] = slot + alive
                    if to_input:
                        slot = corner_filled[uint64(corner)]
                        by_corner[0][slot], by_corner[1][slot] = output * uint64(patch), gradient
                        corner_filled[uint64(corner)] = slot + alive
                for output in range(uint64(outputs)):
                    grad_bias[output] += window[output] if won[uint64(at) + output] != DEAD else float32(0)
                for corner in range(GROUP if to_input else 0):
                    origin = top + (corner >> 1) * stride + (corner & 1) * depth
                    for y in range(0, size, tile_rows):
                        for step in range(0, length, width):
                            target = grad_padded, origin + y * stride + step, stride
                            source = weight, y * length + step, length
                            add_list(zero, target, source, by_corner, corner * outputs, corner_filled[corner])
                if (index + 1) % room == 0 or index + 1 == down * right:
                    for output in range(outputs):
                        for y in range(0, size, tile_rows):
                            for step in range(0, length, width):
                                target = grad_weight, output * patch + y * length + step, length
                                source = padded, y * stride + step, stride
                                add_list(zero, target, source, by_output, output * room, filled[output])
            if to_input:
                _copy_rows(pixel, height, line, (grad_padded, inside, stride), (grad_x, image * height * line, line))
                for at in range(len(grad_padded)):
                    grad_padded[at] = 0

    return run


def _shape(x: Tensor, weight: Tensor, pad: int) -> tuple[int, ...]:
    height, width = x.shape[1:3]
    return height, width, pad, pooled_size(height, weight, pad), pooled_size(width, weight, pad)


def forward(x: Tensor, weight: Tensor, bias: Tensor, pad: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The outputs and winners, (image, height, width, output), for x of (image, height, width, channel)."""
    outputs, channels, size, _ = weight.shape
    shape, width = _shape(x, weight, pad), panel_width(outputs)
    paired = dtype == torch.bfloat16 and BFLOAT16_DOT and channels % 2 == 0 and width % 8 == 0
    number, element = (torch.bfloat16, torch.uint32) if paired else (torch.float32, torch.float32)
    x = x.to(number).view(element)
    taps = weight.permute(0, 2, 3, 1).to(number).reshape(outputs // width, width, -1).contiguous().view(element)
    panels = allocate(*taps.mT.shape, dtype=element).copy_(taps.mT)
    out = allocate(len(x), *shape[3:], outputs, dtype=dtype)
    won = allocate(*out.shape, dtype=torch.uint8)
    run = _forward_kernel(width, size, x.shape[-1])

    def task(*share: int) -> None:
        padded = allocate(shape[0] + 2 * pad, shape[1] + 2 * pad, x.shape[-1], dtype=element, zero=True)
        run(*map(flat, (x, padded, panels, bias, out, won)), shape, share)

    in_parallel(task, len(x), GROUP * out.numel() * weight[0].numel())
    return out, won


def backward(grad: Tensor, x: Tensor, weight: Tensor, won: Tensor, pad: int, to_input: bool) -> list[Tensor]:
    """Gradients of x (empty unless `to_input`), the weight and the bias. Sums are in float32."""
    outputs, channels, size, _ = weight.shape
    shape = _shape(x, weight, pad)
    taps = allocate(outputs, size, size, channels).copy_(weight.permute(0, 2, 3, 1))
    grad_x = allocate(*x.shape, dtype=x.dtype) if to_input else x.new_empty(0)
    run = _backward_kernel(size, channels, outputs, to_input)
    # The windows listed at once: few enough that their pixels stay in L1 cache, and odd so that lists don't collide.
    room = 67

    def task(*share: int) -> tuple[Tensor, Tensor]:
        sums = allocate(*taps.shape, zero=True), allocate(outputs, zero=True)
        frames = [flat(allocate(shape[0] + 2 * pad, shape[1] + 2 * pad, channels, zero=True)) for _ in range(2)]
        lists = [(np.empty(n * outputs, np.int32), np.empty(n * outputs, np.float32)) for n in (room, GROUP)]
        counts = np.empty(outputs, np.uint32), np.empty(GROUP, np.uint32)
        scratch = *frames, np.empty(outputs, np.float32), *lists, *counts
        run(tuple(map(flat, (x, taps, grad, won))), tuple(map(flat, (grad_x, *sums))), scratch, shape, share)
        return sums

    parts = in_parallel(task, len(x), GROUP * grad.numel() * weight[0].numel())
    grad_taps, grad_bias = (torch.stack(part).sum(0) for part in zip(*parts, strict=True))
    return [grad_x, grad_taps.permute(0, 3, 1, 2).contiguous(), grad_bias]
