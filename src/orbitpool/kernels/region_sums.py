"""Region pooling of stored codes, read through a table so that turned and shifted views need no copy."""

from functools import cache
from typing import Any

import torch
from numba import uint64
from torch import Tensor

from orbitpool.kernels.maxima import kernel
from orbitpool.kernels.processor import allocate, flat
from orbitpool.kernels.threads import in_parallel
from orbitpool.kernels.tile import load, prefetch, store, zeros
from orbitpool.kernels.tile_math import add, add_product, divide, multiply, root


@cache
def _kernel(regions: int, width: int, rooted: bool, forward: bool) -> Any:
    @kernel
    def run(codes: Any, items: Any, table: Any, weight: Any, pooled: Any, grad: Any, blocks: int, share: Any) -> None:
        (rows, views), (_, turns, cells) = items, table.shape
        tile, row, size, stride = zeros(regions, width), zeros(1, width), regions * width, turns * blocks * width
        for part in range(share[0], share[1]):  # A part's weights stay in L1 cache for the whole batch.
            block, turn, weights = part // turns, part % turns, part * cells * size
            for item in range(len(rows)):
                ahead = min(item + 1, len(rows) - 1)
                source, places = (rows[item] * blocks + block) * turns * cells, table[views[item], turn]
                coming = (rows[ahead] * blocks + block) * turns * cells + table[views[ahead], turn, 0] // cells * cells
                here, total = item * regions * stride + (turn * blocks + block) * width, tile
                if not forward:
                    total = load(tile, grad, here, stride)
                    if rooted:
                        value = load(tile, pooled, here, stride)
                        total = divide(total, multiply(multiply(value, value), multiply(value, 4)))
                for cell in range(cells):
                    prefetch(codes, (coming + cell) * width)
                    values = load(row, codes, (source + places[uint64(cell)]) * width, 0)
                    stored = load(tile, weight, weights + cell * size, width)
                    if forward:
                        total = add_product(total, stored, values)
                    else:
                        store(add_product(stored, total, values), weight, weights + cell * size, width)
                if forward:
                    store(root(root(add(total, 1))) if rooted else total, pooled, here, stride)

    return run


class RegionSums(torch.autograd.Function):
    """pooled[item, region, turn, block] = Σ_cell weight[block, turn, cell, region] ∘ the codes that the table names.

    `codes` is (row, block, turn × cell, lane), in bytes or float32. An item is a row and a view, and
    `table[view, turn, cell]` indexes the third axis of the codes. `rooted` gives (1 + pooled)^¼.
    """

    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, codes: Tensor, rows: Tensor, views: Tensor, table: Tensor, rooted: bool
    ) -> Tensor:
        blocks, turns, _, regions, lanes = ctx.shape = weight.shape
        given = flat(codes), (flat(rows.contiguous()), flat(views.contiguous())), table.numpy()

        def launch(forward: bool, *tensors: Tensor) -> None:
            run, arrays = _kernel(regions, lanes, rooted, forward), [flat(tensor) for tensor in tensors]
            in_parallel(
                lambda *share: run(*given, *arrays, blocks, share), blocks * turns, 4 * len(rows) * tensors[0].numel()
            )

        pooled = allocate(len(rows), regions, turns, blocks, lanes)
        launch(True, allocate(*weight.shape).copy_(weight), pooled, pooled)
        ctx.launch = launch
        ctx.save_for_backward(pooled)
        return pooled

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        grad_weight = allocate(*ctx.shape, zero=True)
        ctx.launch(False, grad_weight, *ctx.saved_tensors, grad.contiguous())
        return grad_weight, None, None, None, None, None
