"""The circumstances of one training: seed, device, fellow processes, and checkpoints."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.optim import Optimizer

from orbitpool.training.checkpoints import Checkpoints

CHECKPOINT_SECONDS = 15
T = TypeVar("T")


def rank() -> int:
    return dist.get_rank() if dist.is_available() and dist.is_initialized() else 0


def processes() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def own_share(count: int) -> range:
    return range(count * rank() // processes(), count * (rank() + 1) // processes())


def wait_for_all() -> None:
    if processes() > 1:
        dist.barrier()


def gathered(parts: list[T]) -> list[T]:
    """Every process's parts, in their order."""
    lists = [parts] * processes()
    if len(lists) > 1:
        dist.all_gather_object(lists, parts)
    return [part for found in lists for part in found]


@dataclass
class Run:
    """A training is a fixed sequence of phases, each one call of the loop.

    A resumed run goes through the same sequence, and each phase takes up what its checkpoint holds. Every
    step seeds itself, so a checkpoint needs no random state.
    """

    seed: int
    device: torch.device
    verbose: bool = False
    checkpoints: Checkpoints | None = None
    phase: int = 0
    saved: float = field(default_factory=time.monotonic)

    def for_worker(self, number: int = 0) -> "Run":
        """The same for a joblib task: silent, without checkpoints, and with a seed of its own."""
        return replace(self, seed=(self.seed + number) % 2**31, verbose=False, checkpoints=None)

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
