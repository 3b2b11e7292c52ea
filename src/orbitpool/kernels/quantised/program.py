"""A finished program, and the memory that it runs in."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from orbitpool.kernels.processor import allocate
from orbitpool.kernels.quantised.instructions import INPUT_TYPE
from orbitpool.kernels.quantised.interpreter import run
from orbitpool.kernels.threads import in_parallel


@dataclass
class Program:
    """A network from square (batch, channel, side, side) images to (batch, feature)."""

    steps: np.ndarray
    constants: np.ndarray
    memory_size: int
    picture: tuple[int, int, int]
    """The side of the network's input, its margin of zeros and its channels. It is at the start of the memory."""
    resizing: np.ndarray
    """The (input side, image side) matrix that resamples each axis of an image."""
    wanted: np.ndarray
    """Where each feature is in the memory once the steps are done."""
    work: int
    """The multiply-adds for one image."""
    _idle: list[tuple[Any, ...]] = field(default_factory=list)

    def __post_init__(self) -> None:
        taps = np.argsort(self.resizing == 0, axis=1, kind="stable")[:, : np.count_nonzero(self.resizing, axis=1).max()]
        self._taps = np.ascontiguousarray(taps), np.take_along_axis(self.resizing, taps, 1).astype(np.float32)

    def _new_workspace(self) -> tuple[np.ndarray, ...]:
        memory, (side, margin, channels) = allocate(self.memory_size, zero=True).numpy(), self.picture
        whole = side + 2 * margin
        picture = memory[: whole * whole * channels].reshape(whole, whole, channels)
        line = np.zeros(self.resizing.shape[1], np.float32)
        return memory, memory.view(INPUT_TYPE), memory.view(np.int32), line, picture

    def __call__(self, images: Tensor) -> Tensor:
        expected = self.picture[2], *[self.resizing.shape[1]] * 2
        if images.shape[1:] != expected:  # The kernels check no bounds.
            raise ValueError(f"This network takes a batch of {expected} images, not {tuple(images.shape)}.")
        pixels = images.detach().float().contiguous().numpy()
        results = np.empty((len(pixels), len(self.wanted)), np.float32)
        constants = self.constants.view(np.float32), self.constants

        def task(start: int, stop: int) -> None:
            try:
                workspace = self._idle.pop()
            except IndexError:
                workspace = self._new_workspace()
            run(self.steps, constants, workspace, self._taps, pixels[start:stop], self.wanted, results[start:stop])
            self._idle.append(workspace)

        in_parallel(task, len(pixels), len(pixels) * self.work)
        return torch.from_numpy(results)
