"""ConvNeXt's depthwise 7 × 7 convolution. torch's backward pass for it takes half of that network's training time."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from orbitpool.kernels.maxima import helper, kernel
from orbitpool.kernels.processor import LANES, flat
from orbitpool.kernels.threads import in_parallel
from orbitpool.kernels.tile import load, store, zeros
from orbitpool.kernels.tile_math import add, add_product, rows

SIDE = 7
BLOCK = 6  # The pixels of a line that are computed at once.


@helper
def convolve_padded(source: Any, weights: Any, bias: Any, target: Any, shape: Any) -> None:
    """One (height, width, channel) map, from a source with a margin of zeros and (SIDE, SIDE, channel) weights.

    The first four arguments are each (array, offset). Up to `BLOCK` pixels past the source's end are read, and dropped.
    """
    height, width, channels = shape
    vector, block, line_length = zeros(1, LANES), zeros(BLOCK, LANES), (width + SIDE - 1) * channels
    for start in range(0, channels, LANES):
        channel = min(start, channels - LANES)  # The last vector overlaps the one before it.
        for line in range(height):
            for left in range(0, width, BLOCK):
                total, corner = block, source[1] + line * line_length + left * channels + channel
                for down in range(max(0, SIDE // 2 - line), min(SIDE, height + SIDE // 2 - line)):
                    for right in range(SIDE):
                        weight = load(vector, weights[0], weights[1] + (down * SIDE + right) * channels + channel, 0)
                        pixels = load(block, source[0], corner + down * line_length + right * channels, channels)
                        total = add_product(total, pixels, weight)
                sums = rows(add(total, load(vector, bias[0], bias[1] + channel, 0)))
                for pixel in range(min(BLOCK, width - left)):
                    store(sums[pixel], target[0], target[1] + (line * width + left + pixel) * channels + channel, 0)


@kernel
def _forward(padded: Any, weights: Any, bias: Any, out: Any, shape: Any, padded_size: int, share: Any) -> None:
    for image in range(share[0], share[1]):
        target = out, image * shape[0] * shape[1] * shape[2]
        convolve_padded((padded, image * padded_size), (weights, 0), (bias, 0), target, shape)


@kernel
def _weight_gradient(padded: Any, grad: Any, out: Any, shape: Any, padded_size: int, share: Any) -> None:
    """Each filter row of each vector of channels is one task, so no sum is split between threads."""
    images, height, width, channels = shape
    vector, taps, line_length = zeros(1, LANES), zeros(SIDE, LANES), (width + SIDE - 1) * channels
    for task in range(share[0], share[1]):
        down, channel, total = task % SIDE, min(task // SIDE * LANES, channels - LANES), taps
        for image in range(images):
            for line in range(max(0, SIDE // 2 - down), min(height, height + SIDE // 2 - down)):
                source = image * padded_size + (line + down) * line_length + channel
                target = (image * height + line) * width * channels + channel
                for at in range(0, width * channels, channels):
                    pixels = load(taps, padded, source + at, channels)
                    total = add_product(total, pixels, load(vector, grad, target + at, 0))
        store(total, out, down * SIDE * channels + channel, channels)


def _padded(x: Tensor) -> Tensor:
    margin = SIDE // 2
    return F.pad(
        x, (0, 0, margin, margin, margin, margin + 1)
    ).contiguous()  # The extra line is for reading past the end.


def forward(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """x is float32 (batch, height, width, channel), with at least a vector of channels."""
    padded, out = _padded(x), x.new_empty(x.shape)
    arrays = flat(padded), flat(weight.flatten(1).T.contiguous()), flat(bias.contiguous()), flat(out)
    shape, size = tuple(x.shape[1:]), padded.shape[1:].numel()
    in_parallel(lambda *share: _forward(*arrays, shape, size, share), len(x), x.numel() * SIDE**2)
    return out


def backward(grad: Tensor, x: Tensor, weight: Tensor) -> list[Tensor]:
    """The gradients of x, the weight and the bias."""
    padded, grad, channels = _padded(x), grad.contiguous(), len(weight)
    taps = x.new_empty(SIDE**2, channels)
    arguments = flat(padded), flat(grad), flat(taps), tuple(x.shape), padded.shape[1:].numel()
    tasks = SIDE * -(-channels // LANES)
    in_parallel(lambda *share: _weight_gradient(*arguments, share), tasks, x.numel() * SIDE**2)
    grad_x = forward(grad, weight.flip(2, 3), torch.zeros_like(taps[0]))
    return [grad_x, taps.T.contiguous().view(weight.shape), grad.sum((0, 1, 2))]
