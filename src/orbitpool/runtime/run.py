"""The context of one training: its seed, device and checkpoints."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from orbitpool.runtime.checkpoints import Checkpoints
from orbitpool.runtime.processes import rank

CHECKPOINT_SECONDS = 15  # The time between checkpoints within a phase.


@dataclass
class Run:
    """One training, as a fixed sequence of phases. Each phase is one call of the training loop.

    A resumed run goes through the same sequence, and each phase continues from its checkpoint. Every step seeds itself,
    so a checkpoint needs no random state.
    """

    seed: int
    device: torch.device
    checkpoints: Checkpoints | None = None
    phase: int = 0
    saved: float = field(default_factory=time.monotonic)
    """When the last checkpoint was written."""

    def for_worker(self, number: int = 0) -> "Run":
        """A copy for a joblib task, without checkpoints and with a seed of its own."""
        return replace(self, seed=(self.seed + number) % 2**31, checkpoints=None)

    def begin(self, network: nn.Module, optimisers: Sequence[Optimizer], losses: Tensor) -> int:
        """Start the next phase, from its checkpoint if there is one. Returns the steps already done."""
        self.phase += 1
        return self.checkpoints.restore(self.phase, network, optimisers, losses) if self.checkpoints else 0

    def keep(self, network: nn.Module, optimisers: Sequence[Optimizer], losses: Tensor, done: int) -> None:
        """Write a checkpoint if the phase has ended or the last one is old."""
        ended = done == len(losses)
        if self.checkpoints and not rank() and (ended or time.monotonic() - self.saved > CHECKPOINT_SECONDS):
            self.checkpoints.save(self.phase, done, network, [] if ended else optimisers, losses)
            self.saved = time.monotonic()
