"""The patch encoder on CUDA: cuBLAS multiplies, and two Triton kernels do all that comes before and after."""

from functools import lru_cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from orbitpool.kernels.triangle import cell_corners


@triton.jit
def _patches(  # type: ignore[no-untyped-def]
    images, corners, out, count, each, image_size, stride, epsilon,
    LINE: tl.constexpr, SIZE: tl.constexpr, PADDED: tl.constexpr, N: tl.constexpr,
):  # fmt: skip
    patch, tap = tl.program_id(0) * N + tl.arange(0, N)[:, None], tl.arange(0, PADDED)[None, :]
    real, corner = (patch < count) & (tap < SIZE), patch // each * image_size + tl.load(corners + patch % each)
    pixels = tl.load(images + corner + tap // LINE * stride + tap % LINE, real, 0)
    pixels = tl.where(real, pixels - tl.sum(pixels, 1)[:, None] / SIZE, 0)
    variance = tl.sum(pixels * pixels, 1)[:, None] / tl.maximum(SIZE - 1, 1)
    tl.store(out + patch * SIZE + tap, pixels / tl.sqrt(variance + epsilon), real)


@triton.jit
def _cells(  # type: ignore[no-untyped-def]
    white, products, squares, firsts, out, cells, each,
    SIZE: tl.constexpr, PADDED: tl.constexpr, CODES: tl.constexpr, ROOM: tl.constexpr,
):  # fmt: skip
    cell, tap, code = tl.program_id(0), tl.arange(0, PADDED), tl.arange(0, ROOM)
    real, total = code < CODES, tl.zeros((ROOM,), tl.float32)
    square, before = tl.load(squares + code, real, 0), cell // cells * each
    for patch in range(before + tl.load(firsts + cell % cells), before + tl.load(firsts + cell % cells + 1)):
        values = tl.load(white + patch * SIZE + tap, tap < SIZE, 0)
        squared = tl.sum(values * values) - 2 * tl.load(products + patch * CODES + code, real, 0) + square
        distance = tl.where(real, tl.sqrt(tl.maximum(squared, 0)), 0)
        total += tl.maximum(tl.sum(distance) / CODES - distance, 0)
    tl.store(out + cell * CODES + code, total, real)


@lru_cache(maxsize=8)
def _plan(
    rows: tuple[range, ...], columns: tuple[range, ...], width: int, channels: int, device: torch.device
) -> list[Tensor]:
    return [torch.from_numpy(part).to(device, torch.int32) for part in cell_corners(rows, columns, width, channels)]


def encode(
    images: Tensor,
    rows: list[range],
    columns: list[range],
    mean: Tensor,
    whitening: Tensor,
    centroids: Tensor,
    side: int,
    epsilon: float,
) -> Tensor:
    """Encode as `TriangleEncoder` does. Pass few enough images that patches × codes stays under 2³¹."""
    (count, height, width, channels), (codes, size) = images.shape, centroids.shape
    corners, firsts = _plan(tuple(rows), tuple(columns), width, channels, images.device)
    padded, room, each = triton.next_power_of_2(size), triton.next_power_of_2(codes), len(corners)
    patches, group = images.new_empty(count * each, size), max(1, 2048 // padded)
    shape = (
        len(patches),
        each,
        height * width * channels,
        width * channels,
        epsilon,
        side * channels,
        size,
        padded,
        group,
    )
    _patches[(triton.cdiv(len(patches), group),)](images.contiguous(), corners, patches, *shape)
    white, out = (
        torch.addmm(-mean @ whitening, patches, whitening),
        images.new_empty(count, len(rows), len(columns), codes),
    )
    arrays = white, white @ centroids.T, centroids.square().sum(1), firsts, out
    _cells[(out.numel() // codes,)](
        *arrays, len(firsts) - 1, each, size, padded, codes, room, num_warps=min(8, max(1, room // 512))
    )
    return out
