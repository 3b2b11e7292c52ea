"""A 3 × 3 convolution and a ReLU, in a quarter of the multiplications, for prediction.

This is Winograd's F(4 × 4, 3 × 3), as Lavin and Gray (2016) apply it to networks. Each 6 × 6 patch of the input and
each filter is transformed to 36 numbers, whose products transform back to a 4 × 4 block of the output.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import float32
from torch import Tensor

from orbitpool.kernels.dense_products import PANEL, in_panels, multiply_rows
from orbitpool.kernels.maxima import helper, kernel
from orbitpool.kernels.processor import LANES, allocate, flat
from orbitpool.kernels.quantised.instructions import layer
from orbitpool.kernels.threads import in_parallel
from orbitpool.kernels.tile import load, store, zeros
from orbitpool.kernels.tile_math import add, add_product, larger, multiply, rows, subtract

# The polynomials are evaluated at 0, ±P, ±Q and infinity. These round less than the usual 1 and 2.
P, Q = 0.625, 1.5
BLOCKS = 12  # The blocks whose products are taken together.


@helper
def _spread(values: Any, target: Any, at: int, step: int) -> None:
    """The input's transform along one axis, from six values to six."""
    a, b, c, d, e, f = values
    store(add_product(add_product(e, c, -P * P - Q * Q), a, P * P * Q * Q), target, at, 0)
    even, odd = add_product(e, c, -Q * Q), add_product(d, b, -Q * Q)
    store(add_product(even, odd, P), target, at + step, 0)
    store(add_product(even, odd, -P), target, at + 2 * step, 0)
    even, odd = add_product(e, c, -P * P), add_product(d, b, -P * P)
    store(add_product(even, odd, Q), target, at + 3 * step, 0)
    store(add_product(even, odd, -Q), target, at + 4 * step, 0)
    store(add_product(add_product(f, d, -P * P - Q * Q), b, P * P * Q * Q), target, at + 5 * step, 0)


@helper
def _gather(values: Any) -> Any:
    """The output's transform along one axis, from six values to four."""
    a, b, c, d, e, f = values
    near_even, near_odd, far_even, far_odd = add(b, c), subtract(b, c), add(d, e), subtract(d, e)
    return (
        add(add(a, near_even), far_even),
        add_product(multiply(near_odd, P), far_odd, Q),
        add_product(multiply(near_even, P * P), far_even, Q * Q),
        add_product(add_product(f, near_odd, P**3), far_odd, Q**3),
    )


@layer
def _read_patch(x: Any, coarse: Any, shape: Any, corner: Any, patch: Any) -> None:
    """Copy the 6 × 6 pixels around a block, with zeros beyond the map, and add the `coarse` map if there is one."""
    (height, width, channels), (image, top, left), vector = shape, corner, zeros(1, LANES)
    for down in range(6):
        y = top + down - 1
        for right in range(6):
            column, target = left + right - 1, (6 * down + right) * channels
            fine = ((image * height + y) * width + column) * channels
            half = (((image * height + y) >> 1) * (width >> 1) + (column >> 1)) * channels
            inside = 0 <= y < height and 0 <= column < width
            for at in range(0, channels, LANES):
                values = load(vector, x, fine + at, 0) if inside else vector
                if inside and len(coarse):
                    values = add(values, load(vector, coarse, half + at, 0))
                store(values, patch, target + at, 0)


@layer
def _transform_input(x: Any, start: int, line_length: int, channels: int, square: Any, target: Any, at: int) -> None:
    six, step = zeros(6, LANES), BLOCKS * channels
    for channel in range(0, channels, LANES):
        for line in range(6):
            _spread(rows(load(six, x, start + line * line_length + channel, channels)), square, 6 * line * LANES, LANES)
        for column in range(6):
            _spread(rows(load(six, square, column * LANES, 6 * LANES)), target, at + column * step + channel, 6 * step)


@layer
def _write_block(products: Any, at: int, square: Any, bias: Any, out: Any, shape: Any, corner: Any) -> None:
    (height, width, channels), (image, top, left) = shape, corner
    vector, six, step = zeros(1, LANES), zeros(6, LANES), BLOCKS * channels
    for channel in range(0, channels, LANES):
        for column in range(6):
            lines = _gather(rows(load(six, products, at + column * step + channel, 6 * step)))
            for line in range(4):
                store(lines[line], square, (6 * line + column) * LANES, 0)
        offset = load(vector, bias, channel, 0)
        for line in range(min(4, height - top)):
            pixels = _gather(rows(load(six, square, 6 * line * LANES, LANES)))
            start = ((image * height + top + line) * width + left) * channels + channel
            for pixel in range(4):
                if left + pixel < width:
                    store(larger(0, add(pixels[pixel], offset)), out, start + pixel * channels, 0)


@helper
def _corner(block: int, shape: Any) -> Any:
    """A block's image, first line and first column."""
    down, across = (shape[0] + 3) // 4, (shape[1] + 3) // 4
    return block // (down * across), block // across % down * 4, block % across * 4


@kernel
def _convolve(x: Any, coarse: Any, weights: Any, bias: Any, out: Any, shape: Any, scratch: Any, share: Any) -> None:
    (height, width, channels), (patch, square, inputs, products, no_bias) = shape, scratch
    step, least = BLOCKS * channels, float32(-np.inf)
    for first in range(share[0], share[1], BLOCKS):
        count = min(BLOCKS, share[1] - first)
        for block in range(count):
            image, top, left = corner = _corner(first + block, shape)
            if len(coarse) or not (0 < top < height - 4 and 0 < left < width - 4):
                _read_patch(x, coarse, shape, corner, patch)
                _transform_input(patch, 0, 6 * channels, channels, square, inputs, block * channels)
            else:
                start = ((image * height + top - 1) * width + left - 1) * channels
                _transform_input(x, start, width * channels, channels, square, inputs, block * channels)
        for point in range(36):
            source, panels = (inputs, point * step, channels), (weights, point * (len(weights) // 36))
            multiply_rows(source, (1, 0, channels), panels, no_bias, least, (products, point * step, channels), count)
        for block in range(count):
            _write_block(products, block * channels, square, bias, out, shape, _corner(first + block, shape))


class WinogradConvolution(NamedTuple):
    """It keeps the map's size and its channels, which must be a multiple of `LANES`."""

    weights: np.ndarray
    bias: np.ndarray

    @classmethod
    def of(cls, weight: Tensor, bias: Tensor) -> "WinogradConvolution":
        points = torch.tensor([0, P, -P, Q, -Q], dtype=torch.float64, device="cpu")
        divisors = (points[:, None] - points).fill_diagonal_(1).prod(1, keepdim=True)
        matrix = torch.cat([torch.linalg.vander(points, N=3) / divisors, points.new_tensor([[0, 0, 1]])])
        filters = torch.einsum("ay,oiyx,bx->abio", matrix, weight.double(), matrix)
        return cls(in_panels(filters), flat(bias.contiguous()))

    def __call__(self, x: Tensor, coarse: Tensor | None = None) -> Tensor:
        """x is contiguous (batch, height, width, channel). `coarse`, of half its size, is enlarged and added to it."""
        batch, height, width, channels = x.shape
        out, added = allocate(*x.shape), np.empty(0, np.float32) if coarse is None else flat(coarse)

        def task(*share: int) -> None:
            sizes = 36 * channels, 36 * LANES, 36 * BLOCKS * channels, 36 * BLOCKS * channels
            scratch = *(flat(allocate(size)) for size in sizes), np.zeros(channels + PANEL, np.float32)
            _convolve(flat(x), added, self.weights, self.bias, flat(out), (height, width, channels), scratch, share)

        blocks = batch * -(-height // 4) * -(-width // 4)
        in_parallel(task, blocks, blocks * len(self.weights))
        return out
