"""Write a network down as a program, one layer at a time."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from orbitpool.kernels.depthwise import BLOCK, SIDE
from orbitpool.kernels.processor import allocate
from orbitpool.kernels.quantised.attention import scratch_size
from orbitpool.kernels.quantised.instructions import (
    BUFFERS,
    CACHE_LINE,
    INSTRUCTION,
    PACKED,
    PANEL,
    WEIGHT_TYPE,
    Activation,
    Operation,
)
from orbitpool.kernels.quantised.program import Program
from orbitpool.kernels.quantised.weights import rounded_rows


def _aligned(size: int) -> int:
    return -(-size // CACHE_LINE) * CACHE_LINE


def _widened(values: Tensor, channels: int) -> Tensor:
    """With zeros added to the last axis, up to this length."""
    return F.pad(values, (0, channels - values.shape[-1]))


@dataclass(frozen=True)
class Map:
    """A (height, width, channel) array that the program will compute."""

    buffer: int
    height: int
    width: int
    channels: int
    """The length of a row, which may end in zeros."""
    offset: int = 0

    @property
    def rows(self) -> int:
        return self.height * self.width


class Builder:
    """Each method adds a layer and returns its output. `picture` is the input, with a `margin` of zeros around it."""

    def __init__(self, resizing: np.ndarray, channels: int, margin: int) -> None:
        self.resizing, self.margin = resizing, margin
        self.steps, self.constants, self.sizes = list[dict[str, Any]](), list[np.ndarray](), list[int]()
        self.constants_size = self.work = 0
        self.picture = self._map(len(resizing) + 2 * margin, len(resizing) + 2 * margin, channels)

    def _map(self, height: int, width: int, channels: int) -> Map:
        self.sizes.append(_aligned((height * width + BLOCK) * channels))  # `depthwise` reads a few rows too many.
        return Map(len(self.sizes) - 1, height, width, channels)

    def _constant(self, values: np.ndarray | Tensor) -> int:
        array = values.detach().float().numpy() if isinstance(values, Tensor) else values
        words = np.ascontiguousarray(array).ravel().view(np.int32)
        self.constants += [words, np.zeros(-len(words) % CACHE_LINE, np.int32)]
        start, self.constants_size = self.constants_size, self.constants_size + _aligned(len(words))
        return start

    def _add(self, operation: Operation, source: Map, target: Map, **fields: Any) -> Map:
        given = {"operation": operation, "source": source, "target": target}
        self.steps.append(given | {"rows": target.rows, "channels": target.channels} | fields)
        return target

    def _patches(self, x: Map, side: int, stride: int) -> tuple[int, int, dict[str, int]]:
        """The height and width of the grid of patches, and the fields that say where each patch is."""
        starts = np.arange(x.rows, dtype=np.int32).reshape(x.height, x.width) * x.channels
        starts = starts[: x.height - side + 1 : stride, : x.width - side + 1 : stride]
        fields = {"starts": self._constant(starts), "rows": starts.size}
        return *starts.shape, fields | {"segments": side, "stride": x.width * x.channels, "length": side * x.channels}

    def pad(self, x: Map, margin: int) -> Map:
        if not margin:
            return x
        padded = self._map(x.height + 2 * margin, x.width + 2 * margin, x.channels)
        lines = {"length": x.width * x.channels, "stride": padded.width * x.channels}
        return self._add(Operation.PAD, x, padded, rows=x.height, segments=margin, **lines)

    def convolve(
        self,
        x: Map,
        weight: Tensor,
        bias: Tensor,
        input_gain: Tensor | None,
        *,
        stride: int = 1,
        activation: Activation = Activation.NONE,
        residual: Map | None = None,
    ) -> Map:
        """activation(convolution + residual), with no padding. A weight of two axes is a linear layer.

        Each channel of x is multiplied by its `input_gain` and then quantised. Without that, the layer is in float32.
        """
        weight = weight if weight.ndim == 4 else weight[..., None, None]
        weight = weight if input_gain is None else weight / input_gain[:, None, None]
        channels = max(PANEL, _aligned(len(weight)))
        height, width, patches = self._patches(x, weight.shape[-1], stride)
        matrix = F.pad(_widened(weight.permute(0, 2, 3, 1), x.channels).flatten(1), (0, 0, 0, channels - len(weight)))
        firsts = np.minimum(np.arange(0, channels, PANEL), channels - PANEL)
        panels = firsts[:, None] + np.arange(PANEL)
        fields = {"bias": self._constant(_widened(bias, channels)), "activation": activation, "residual": residual}
        self.work += height * width * matrix.numel()
        if input_gain is None:
            weights = self._constant(matrix[panels].mT)
            target = self._map(height, width, channels)
            return self._add(Operation.FLOAT_PRODUCT, x, target, weights=weights, **patches, **fields)
        length = matrix.shape[1] // PACKED
        quantised, ranges = self._map(height, width, length), self._map(height, width, 2)
        gains = self._constant(_widened(input_gain, x.channels).repeat(weight.shape[-1]))
        self._add(Operation.QUANTISE, x, quantised, scratch=ranges, gain=gains, **patches)
        whole, gain = rounded_rows(matrix)
        packed = whole.numpy().astype(WEIGHT_TYPE).view(np.int32)[panels].swapaxes(1, 2)
        fields |= {"weights": self._constant(packed), "gain": self._constant(gain), "length": length}
        fields |= {"sums": self._constant(whole.sum(1) * gain), "scratch": ranges}
        return self._add(Operation.INTEGER_PRODUCT, quantised, self._map(height, width, channels), **fields)

    def depthwise(self, x: Map, weight: Tensor, bias: Tensor) -> Map:
        """A 7 × 7 convolution of each channel alone that keeps the map's size."""
        padded, target = self.pad(x, SIDE // 2), self._map(x.height, x.width, x.channels)
        weights, biases = (self._constant(_widened(part, x.channels)) for part in (weight.flatten(1).T, bias))
        sizes = {"rows": x.height, "length": x.width}
        return self._add(Operation.DEPTHWISE, padded, target, weights=weights, bias=biases, **sizes)

    def normalise(self, x: Map, gain: Tensor, bias: Tensor, epsilon: float) -> Map:
        gains, biases = (self._constant(_widened(part, x.channels)) for part in (gain, bias))
        target = self._map(x.height, x.width, x.channels)
        return self._add(Operation.NORMALISE, x, target, gain=gains, bias=biases, length=len(gain), number=epsilon)

    def max_pool(self, x: Map, side: int, stride: int) -> Map:
        height, width, patches = self._patches(x, side, stride)
        return self._add(Operation.MAX_POOL, x, self._map(height, width, x.channels), **patches)

    def tokens(self, x: Map, embeddings: Tensor) -> Map:
        """`embeddings` is (1 + patch, channel). Its first row is the class token, and the others are added to x's."""
        target = self._map(1 + x.rows, 1, x.channels)
        return self._add(Operation.ADD_POSITIONS, x, target, weights=self._constant(embeddings))

    def attend(self, x: Map, head_width: int) -> Map:
        scratch, target = self._map(scratch_size(x.rows, head_width), 1, 1), self._map(x.rows, 1, x.channels // 3)
        return self._add(Operation.ATTEND, x, target, scratch=scratch, length=head_width)

    def pool_regions(self, x: Map, weights: Tensor) -> Map:
        """Each channel's sums under (pixel, 2, channel) weights, and its maximum. The pixels are x's last rows."""
        pixels = replace(x, offset=(x.rows - len(weights)) * x.channels)
        fields = {"weights": self._constant(_widened(weights, x.channels)), "rows": len(weights)}
        return self._add(Operation.POOL_REGIONS, pixels, self._map(3, 1, x.channels), **fields)

    def _lay_out(self, kept: set[int]) -> list[int]:
        """Each buffer's offset. One that is no longer needed makes room for others, so that all stay in the cache."""
        uses = [[step[name].buffer for name in BUFFERS if step.get(name)] for step in self.steps]
        last_use = {buffer: index for index, used in enumerate(uses) for buffer in used}
        offsets, alive = {0: 0}, [0]
        for index, used in enumerate(uses):
            alive = [buffer for buffer in alive if buffer in kept or last_use[buffer] >= index]
            for new in (buffer for buffer in used if buffer not in offsets):
                start = 0
                for other in sorted(alive, key=offsets.__getitem__):
                    if start + self.sizes[new] <= offsets[other]:
                        break
                    start = offsets[other] + self.sizes[other]
                offsets[new] = start
                alive.append(new)
        return [offsets[buffer] for buffer in range(len(self.sizes))]

    def finish(self, features: list[tuple[Map, np.ndarray]]) -> Program:
        """The program whose result is, of each of these maps, the numbers at these flat positions."""
        offsets = self._lay_out({self.picture.buffer, *(found.buffer for found, _ in features)})
        steps = np.zeros(len(self.steps), INSTRUCTION)
        steps["residual"] = -1
        for step, fields in zip(steps, self.steps, strict=True):
            for name, value in fields.items():
                if value is not None:
                    step[name] = offsets[value.buffer] + value.offset if name in BUFFERS else value
        constants = np.concatenate(self.constants, out=allocate(self.constants_size, dtype=torch.int32).numpy())
        wanted = np.concatenate([offsets[found.buffer] + positions for found, positions in features])
        memory_size = max(offset + size for offset, size in zip(offsets, self.sizes, strict=True))
        picture = len(self.resizing), self.margin, self.picture.channels
        return Program(steps, constants, memory_size, picture, self.resizing, wanted, self.work)
