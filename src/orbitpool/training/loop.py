"""The one training loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from orbitpool.runtime.heap import reusing_memory
from orbitpool.runtime.processes import processes, rank
from orbitpool.runtime.progress import progress
from orbitpool.runtime.run import Run
from orbitpool.runtime.seeding import seeded

CURVE_POINTS = 50  # The loss curve is averaged down to at most this many points.


@dataclass(frozen=True)
class Stage:
    """A number of training steps that share one way of drawing batches and one loss."""

    steps: int
    draw: Callable[[int], Sequence[Tensor]]
    """Gives a step's batch: tensors with one row for each example. Several processes divide the rows among them."""
    loss: Callable[..., Tensor]
    """The mean loss of such a batch."""


class _Objective(nn.Module):
    """Makes a stage's loss the `forward` that DistributedDataParallel needs to see."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, loss: Callable[..., Tensor], *batch: Tensor) -> Tensor:
        return loss(*batch)


def shuffled(rows: Tensor, steps: int, size: int) -> Tensor:
    """Batches of `rows`, (step, size), reshuffled every epoch. Each is full, even if there are fewer rows than that."""
    passes = [rows[torch.randperm(len(rows))] for _ in range(steps * size // len(rows) + 1)]
    return torch.cat(passes)[: steps * size].view(steps, size)


def train(
    network: nn.Module, stages: Sequence[Stage], optimisers: Sequence[Optimizer], run: Run, title: str = "Training"
) -> list[float]:
    """Run the stages under one schedule, a short warm-up and then linear decay, and return the loss curve."""
    steps = [(stage, step) for stage in stages for step in range(stage.steps)]
    peak_lrs = [group["lr"] for optimiser in optimisers for group in optimiser.param_groups]
    losses = torch.zeros(len(steps), device=run.device)
    done, world = run.begin(network, optimisers, losses), processes()
    objective: nn.Module = _Objective(network.train())
    if world > 1:
        objective = DistributedDataParallel(objective, find_unused_parameters=True)
    groups = [group for optimiser in optimisers for group in optimiser.param_groups]
    with progress(title, len(steps) - done) as advance, seeded(run.seed, run.device) as reseed, reusing_memory():
        for index, (stage, step) in enumerate(steps[done:], done):
            reseed(hash((run.seed, run.phase, index)) % 2**32)
            for group, peak_lr in zip(groups, peak_lrs, strict=True):
                group["lr"] = peak_lr * min((index + 1) / (0.05 * len(steps)), 1 - index / len(steps))
            batch = stage.draw(step)
            share = [part[rank() :: world] for part in batch]
            loss = objective(stage.loss, *share)
            (loss * (world * len(share[0]) / len(batch[0]))).backward()
            for optimiser in optimisers:
                optimiser.step()
            network.zero_grad()
            losses[index] = loss.detach()  # Reading it here would make the host wait for a GPU.
            run.keep(network, optimisers, losses, index + 1)
            advance(1)
    if not all(parameter.isfinite().all() for parameter in network.parameters()):
        raise FloatingPointError("Training diverged. Look for extreme pixel values.")
    for statistic in network.buffers() if world > 1 else ():
        dist.broadcast(statistic, 0)
    network.eval()
    return [float(part.mean()) for part in losses.cpu().chunk(CURVE_POINTS)]
