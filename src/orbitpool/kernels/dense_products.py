"""Convolutions of large float32 maps with few channels, for prediction. Maps are (batch, height, width, channel).

Every pixel's sum is taken in the same order, whatever the map's size and its place in the batch.
"""

from typing import Any, NamedTuple

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from orbitpool.kernels.maxima import helper, kernel
from orbitpool.kernels.processor import LANES, allocate, flat
from orbitpool.kernels.quantised.instructions import layer
from orbitpool.kernels.quantised.products import six_starts
from orbitpool.kernels.threads import in_parallel
from orbitpool.kernels.tile import load, store, zeros
from orbitpool.kernels.tile_math import add, add_outer, larger, rows

ROWS, PANEL = 6, 2 * LANES  # The pixels and outputs that are computed at once.


def in_panels(matrices: Tensor) -> np.ndarray:
    """(..., input, output) matrices as flat (..., panel, input, PANEL), with zeros to fill the last panel."""
    panels = F.pad(matrices, (0, -matrices.shape[-1] % PANEL)).unflatten(-1, (-1, PANEL)).transpose(-3, -2)
    return flat(allocate(*panels.shape).copy_(panels))


@helper
def _panel(block: Any, line: Any, source: Any, patch: Any, weights: Any, finish: Any, target: Any, count: int) -> None:
    (x, first, step), (segments, stride, length), (bias, bias_at, least) = source, patch, finish
    for top in range(0, count, ROWS):
        starts, total, weight = six_starts(first + top * step, step, count - top), block, weights[1]
        total = add(total, load(line, bias, bias_at, 0))
        for segment in range(segments):
            for at in range(segment * stride, segment * stride + length):
                total = add_outer(total, x, starts, at, weights[0], weight)
                weight += PANEL
        total = larger(least, total)
        if top + ROWS <= count:
            store(total, target[0], target[1] + top * target[2], target[2])
        else:
            for row in range(count - top):
                store(rows(total)[row], target[0], target[1] + (top + row) * target[2], 0)


@layer
def multiply_rows(source: Any, patch: Any, weights: Any, bias: Any, least: Any, target: Any, count: int) -> None:
    """max(`least`, patch × weights + bias) for `count` patches.

    `source` and `target` are (array, offset, step from one row to the next), and the target's step is the number of
    outputs. A patch is (segments, their stride, their length). `weights` is (array from `in_panels`, offset).
    If the outputs don't fill their last vector, it spills into the next row. That row is written afterwards, since the
    last panel comes first, but up to a vector beyond the last row is overwritten.
    """
    for first in range((target[2] - 1) // PANEL * PANEL, -1, -PANEL):
        panel, part = (weights[0], weights[1] + first * patch[0] * patch[2]), (target[0], target[1] + first, target[2])
        if target[2] - first > LANES:
            _panel(zeros(ROWS, PANEL), zeros(1, PANEL), source, patch, panel, (bias, first, least), part, count)
        else:
            _panel(zeros(ROWS, LANES), zeros(1, LANES), source, patch, panel, (bias, first, least), part, count)


@kernel
def _convolve(x: Any, weights: Any, bias: Any, least: Any, out: Any, source: Any, target: Any, share: Any) -> None:
    (height, width, channels, side, stride), (lines, pixels, outputs, phases, line_length) = source, target
    patch = side, width * channels, side * channels
    for line in range(share[0], share[1]):
        start = (line // lines * height + line % lines * stride) * width * channels
        for phase in range(phases):
            panels, offsets = (weights, phase * (len(weights) // phases)), bias[phase]
            written = out, (line * phases + phase) * line_length, outputs
            multiply_rows((x, start, stride * channels), patch, panels, offsets, least, written, pixels)


class PatchProduct(NamedTuple):
    """A convolution without padding. It may end in a ReLU, and in a pixel shuffle by the factor `upscale`."""

    weights: np.ndarray
    bias: np.ndarray
    side: int
    stride: int
    channels: int
    upscale: int
    relu: bool

    @classmethod
    def of(
        cls, weight: Tensor, bias: Tensor, *, stride: int = 1, upscale: int = 1, relu: bool = False
    ) -> "PatchProduct":
        def by_line(values: Tensor) -> Tensor:  # To (line of the block, its pixels and their channels, ...).
            return values.unflatten(0, (-1, upscale, upscale)).movedim(0, 2).flatten(1, 2)

        weights, offsets = in_panels(by_line(weight.permute(0, 2, 3, 1).flatten(1)).mT), by_line(bias)
        padded = F.pad(offsets, (0, PANEL)).contiguous().numpy()
        return cls(weights, padded, weight.shape[-1], stride, len(weight) // upscale**2, upscale, relu)

    def __call__(self, x: Tensor) -> Tensor:
        batch, height, width, channels = x.shape
        lines, pixels = ((length - self.side) // self.stride + 1 for length in (height, width))
        outputs = self.upscale * self.channels
        out = allocate(batch, lines * self.upscale, pixels * outputs + (LANES if outputs % LANES else 0))
        least = np.float32(0 if self.relu else -np.inf)
        source = height, width, channels, self.side, self.stride
        target = lines, pixels, outputs, self.upscale, out.shape[2]
        arguments = flat(x.contiguous()), self.weights, self.bias, least, flat(out), source, target
        in_parallel(
            lambda *share: _convolve(*arguments, share), batch * lines, batch * lines * pixels * len(self.weights)
        )
        return out[..., : pixels * outputs].unflatten(2, (-1, self.channels))
