"""Convolution, ReLU and 2×2 max-pooling on CUDA, through Triton. Images are (batch, height, width, channel).

cuDNN convolves, and one kernel adds the bias, pools and applies the ReLU, keeping winners in a byte. A first
layer, whose patches are a few numbers long, is fused whole, so that its large output is never written.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from orbitpool.kernels.ops import pooled_size

SHORT_PATCH = 32  # A first layer whose patches have fewer values than this is fused whole.
# Outputs for each program of `_pool`; windows for each step of `_first_layer`, and its most programs.
ELEMENTS, WINDOWS, PROGRAMS = 1024, 64, 1024


@triton.jit
def _larger(best, winner, value, corner):  # type: ignore[no-untyped-def]
    above = (value > best) | (value != value)
    return tl.where(above, value, best), tl.where(above, corner, winner)


@triton.jit
def _pool(full, bias, out, won, count, height, width, C: tl.constexpr, FORWARD: tl.constexpr, N: tl.constexpr):  # type: ignore[no-untyped-def]
    """Forward: `full` → `out` and `won`, where 4 means no winner. Backward: the gradient in `out` → `full`."""
    at = tl.program_id(0) * N + tl.arange(0, N)
    inside, window = at < count, at // C
    row = window // (width // 2)
    first = ((row // (height // 2) * height + row % (height // 2) * 2) * width + window % (width // 2) * 2) * C + at % C
    if FORWARD:
        best, winner, shift = tl.zeros((N,), tl.float32), tl.full((N,), 4, tl.int32), tl.load(bias + at % C)
        for corner in tl.static_range(4):
            value = tl.load(full + first + (corner // 2 * width + corner % 2) * C, inside)
            best, winner = _larger(best, winner, value + shift, corner)
        tl.store(out + at, best, inside)
        tl.store(won + at, winner, inside)
    else:
        grad, kept = tl.load(out + at, inside), tl.load(won + at, inside)
        for corner in tl.static_range(4):
            tl.store(full + first + (corner // 2 * width + corner % 2) * C, tl.where(kept == corner, grad, 0), inside)


@triton.jit
def _first_layer(  # type: ignore[no-untyped-def]
    x, weight, out, won, windows, height, width, down, right, pad,
    C: tl.constexpr, SIZE: tl.constexpr, TAPS: tl.constexpr, OUTPUTS: tl.constexpr,
    FORWARD: tl.constexpr, N: tl.constexpr,
):  # fmt: skip
    """The fused first layer. `weight` is (tap, output), with the bias as one more tap.

    In the backward pass, each program sums the weight's gradient into a copy of its own.
    """
    tap, output = tl.arange(0, TAPS)[None, :], tl.program_id(1) * 64 + tl.arange(0, 64)[None, :]
    cells, real = weight + tl.arange(0, TAPS)[:, None] * OUTPUTS + output, output < OUTPUTS
    matrix = tl.load(cells, real, 0) if FORWARD else tl.zeros((TAPS, 64), tl.float32)
    for start in range(tl.program_id(0) * N, windows, tl.num_programs(0) * N):
        window = start + tl.arange(0, N)[:, None]
        at, inside = window * OUTPUTS + output, (window < windows) & real
        if FORWARD:
            best, winner = tl.zeros((N, 64), tl.float32), tl.full((N, 64), 4, tl.int32)
        else:
            best, winner = tl.load(out + at, inside, 0), tl.load(won + at, inside, 4)
        for corner in tl.static_range(4):
            y = window // right % down * 2 + corner // 2 + tap // (SIZE * C) - pad
            column = window % right * 2 + corner % 2 + tap // C % SIZE - pad
            seen = (
                (window < windows)
                & (tap < SIZE * SIZE * C)
                & (y >= 0)
                & (y < height)
                & (column >= 0)
                & (column < width)
            )
            patch = tl.load(x + ((window // (right * down) * height + y) * width + column) * C + tap % C, seen, 0)
            patch = tl.where(tap == SIZE * SIZE * C, 1, patch).to(out.dtype.element_ty)
            if FORWARD:
                value = tl.dot(patch, matrix.to(patch.dtype), input_precision="ieee")
                best, winner = _larger(best, winner, value, corner)
            else:
                grad = tl.where(winner == corner, best, 0).to(patch.dtype)
                matrix += tl.dot(tl.trans(patch), grad, input_precision="ieee")
        if FORWARD:
            tl.store(out + at, best, inside)
            tl.store(won + at, winner, inside)
    if not FORWARD:
        tl.store(cells + tl.program_id(0) * TAPS * OUTPUTS, matrix, real)


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, full: Tensor, bias: Tensor) -> Tensor:
        batch, height, width, channels = ctx.shape = full.shape
        out = full.new_empty(batch, height // 2, width // 2, channels)
        ctx.won, ctx.sizes = torch.empty_like(out, dtype=torch.uint8), (out.numel(), height, width, channels)
        _pool[(triton.cdiv(out.numel(), ELEMENTS),)](full.contiguous(), bias, out, ctx.won, *ctx.sizes, True, ELEMENTS)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        grad, full = (
            grad.contiguous(),
            (grad.new_zeros if ctx.shape[1] % 2 or ctx.shape[2] % 2 else grad.new_empty)(ctx.shape),
        )
        _pool[(triton.cdiv(grad.numel(), ELEMENTS),)](full, grad, grad, ctx.won, *ctx.sizes, False, ELEMENTS)
        return full, grad.masked_fill(ctx.won == 4, 0).sum((0, 1, 2), dtype=torch.float32)


class _FirstLayer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, pad: int, dtype: torch.dtype) -> Tensor:
        (batch, height, width, channels), (outputs, _, size, _) = x.shape, weight.shape
        sides = [pooled_size(side, weight, pad) for side in (height, width)]
        out, taps = x.new_empty(batch, *sides, outputs, dtype=dtype), 16 if size * size * channels < 16 else SHORT_PATCH
        won, windows = torch.empty_like(out, dtype=torch.uint8), out.numel() // outputs
        programs = min(PROGRAMS, triton.cdiv(windows, WINDOWS))

        def launch(matrix: Tensor, values: Tensor, forward: bool) -> None:
            shape = windows, height, width, *sides, pad, channels, size, taps, outputs
            _first_layer[programs, triton.cdiv(outputs, 64)](x, matrix, values, won, *shape, forward, WINDOWS)

        zeros = weight.new_zeros(taps - size * size * channels - 1, outputs)
        launch(torch.cat([weight.permute(2, 3, 1, 0).flatten(0, 2), bias[None], zeros]), out, True)
        ctx.launch, ctx.shapes = launch, ((programs, taps, outputs), (size, size, channels))
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        sums, patch = grad.new_empty(ctx.shapes[0], dtype=torch.float32), torch.Size(ctx.shapes[1])
        ctx.launch(sums, grad.contiguous(), False)
        total = sums.sum(0)
        return None, total[: patch.numel()].unflatten(0, patch).permute(3, 2, 0, 1), total[patch.numel()], None, None


def conv_pool(x: Tensor, weight: Tensor, bias: Tensor, pad: int, dtype: torch.dtype) -> Tensor:
    if weight[0].numel() < SHORT_PATCH and not x.requires_grad:
        return _FirstLayer.apply(x.contiguous(), weight, bias, pad, dtype)
    full = torch.nn.functional.conv2d(x.permute(0, 3, 1, 2), weight, padding=pad)
    return _Pool.apply(full.permute(0, 2, 3, 1), bias.contiguous())
