"""Coates' patch codes: normalise, whiten, take triangle codes, and sum them over cells."""

from numbers import Integral
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from orbitpool.errors import InputError
from orbitpool.nn.execution.chunks import fitting_in_memory
from orbitpool.nn.execution.fusion import eager, has_triton

EPSILON = 10.0  # Added to a patch's variance; it assumes pixels on the 0-255 scale.
MAX_CODES, MAX_PATCH_VALUES = 2**15, 4096  # Limits on the dictionary's size and on the values in one patch.
DEVICE_VALUES = 2**28  # Images are encoded in chunks of at most about this many patch-to-centroid distances.


def normalise(patches: Tensor) -> Tensor:
    """Subtract each patch's mean, along the last axis, and divide by √(variance + 10)."""
    centred = patches - patches.mean(-1, keepdim=True)
    return centred * torch.rsqrt(centred.square().sum(-1, keepdim=True) / max(patches.shape[-1] - 1, 1) + EPSILON)


def cell_spans(length: int, side: int, stride: int, cell: int) -> list[range]:
    """The patch positions in each cell along one axis.

    The cells lie symmetrically, differ in size by at most one position, and cover every position. Where symmetry
    requires it, the two middle cells share a position.
    """
    positions = (length - side) // stride + 1
    count, first = max(1, round(positions / cell)), (length - side) % stride // 2
    starts = [(2 * k * positions + count - 1) // (2 * count) if 2 * k <= count else 0 for k in range(count + 1)]
    spans = []
    for k in range(count):
        start = starts[k] if 2 * k <= count else positions - starts[count - k]
        stop = starts[k + 1] if 2 * (k + 1) < count else positions - starts[count - k - 1]
        spans.append(range(first + start * stride, first + stop * stride, stride))
    return spans


class PatchEncoder(nn.Module):
    """(batch, channel, height, width) on the 0-255 scale → (batch, row, column, code).

    A patch p, flattened as (row, column, channel), has the distances z_k = ‖(p − mean) whitening − centroid_k‖
    and the codes max(0, mean(z) − z_k).
    """

    mean: Tensor
    whitening: Tensor
    centroids: Tensor

    def __init__(self, codes: int, channels: int, side: int, stride: int, cell: int) -> None:
        super().__init__()
        for name, value in {"n_codes": codes, "patch_size": side, "stride": stride, "cell_size": cell}.items():
            if not isinstance(value, Integral) or not 1 <= value <= MAX_CODES:
                raise InputError(f"{name} must be a whole number from 1 to {MAX_CODES:,}, not {value!r}.")
        self.side, self.stride, self.cell, size = int(side), int(stride), int(cell), side * side * channels
        if size > MAX_PATCH_VALUES:
            raise InputError(
                f"A patch of {side} × {side} × {channels} is past the limit of {MAX_PATCH_VALUES:,} values."
            )
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("whitening", torch.eye(size))
        self.register_buffer("centroids", torch.zeros(codes, size))
        self._packed: tuple[list[tuple[int, int]], Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_packed": None}

    def spans(self, length: int) -> list[range]:
        return cell_spans(length, self.side, self.stride, self.cell)

    def forward(self, images: Tensor) -> Tensor:
        rows, columns = (self.spans(int(length)) for length in images.shape[2:])
        if images.is_cpu and images.dtype == torch.float32 and eager():
            return self._kernel()(images.permute(0, 2, 3, 1), rows, columns)
        if not eager():
            return self._with_torch(images, rows, columns)
        values = images[0, 0].numel() * max(self.centroids.shape)
        fused = images.dtype == torch.float32 and has_triton(images) and values < 2**30
        encode = self._with_triton if fused else self._with_torch
        # Each value takes 16 bytes, for four float32 arrays of distances.
        size = max(1, fitting_in_memory(images.device, DEVICE_VALUES, 16) // values)
        parts = [encode(part, rows, columns) for part in images.split(size)]
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    def _with_triton(self, images: Tensor, rows: list[range], columns: list[range]) -> Tensor:
        from orbitpool.kernels.triangle_cuda import encode

        with torch.autocast("cuda", enabled=False):
            return encode(
                images.permute(0, 2, 3, 1), rows, columns, self.mean, self.whitening, self.centroids, self.side, EPSILON
            )

    def _kernel(self) -> Any:
        from orbitpool.kernels.triangle import TriangleEncoder

        state = [(buffer.data_ptr(), buffer._version) for buffer in self.buffers()]
        if self._packed is None or self._packed[0] != state:
            self._packed = state, TriangleEncoder(self.mean, self.whitening, self.centroids, self.side, EPSILON)
        return self._packed[1]

    def _with_torch(self, images: Tensor, rows: list[range], columns: list[range]) -> Tensor:
        images = images[..., rows[0].start : rows[-1][-1] + self.side, columns[0].start : columns[-1][-1] + self.side]
        sums = []
        for spans in rows, columns:
            every = range(spans[0].start, spans[-1].stop, self.stride)
            sums.append(images.new_tensor([[position in span for position in every] for span in spans]))
        patches = F.unfold(images, self.side, stride=self.stride).unflatten(1, (images.shape[1], -1))
        white = (normalise(patches.permute(0, 3, 2, 1).flatten(2)) - self.mean) @ self.whitening
        crossed = F.linear(white, -2 * self.centroids, self.centroids.square().sum(1))
        distances = (crossed + white.square().sum(2, keepdim=True)).clamp(min=0).sqrt()
        codes = (distances.mean(2, keepdim=True) - distances).relu()
        by_row = sums[0] @ codes.reshape(images.shape[0], sums[0].shape[1], -1)
        return sums[1] @ by_row.unflatten(2, (sums[1].shape[1], -1))
