"""The one training loop."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from orbitpool.training.devices import seeded
from orbitpool.training.muon import Muon
from orbitpool.training.progress import progress
from orbitpool.training.run import Run, processes, rank

CURVE_POINTS = 50
MUON_SIDE = 256  # Orthogonalising a matrix whose shorter side is longer costs more than a step.


@dataclass(frozen=True)
class Stage:
    steps: int
    draw: Callable[[int], Sequence[Tensor]]
    """The batch of a step: tensors with one row an example, which fellow processes share out."""
    loss: Callable[..., Tensor]
    """The mean loss of such a batch."""


class _Objective(nn.Module):
    """Makes a stage's loss the `forward` that DistributedDataParallel needs to see."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, loss: Callable[..., Tensor], *batch: Tensor) -> Tensor:
        return loss(*batch)


def adam(*groups: tuple[Iterable[Tensor], float], decay: float = 0.01) -> list[Optimizer]:
    """AdamW over (parameters, rate) groups; only matrices decay."""
    split = []
    for parameters, rate in groups:
        learning = [parameter for parameter in parameters if parameter.requires_grad]
        for matrices in True, False:
            if chosen := [parameter for parameter in learning if (parameter.ndim > 1) == matrices]:
                split.append({"params": chosen, "lr": rate, "weight_decay": decay * matrices})
    return [torch.optim.AdamW(split, betas=(0.9, 0.99), fused=True)]


def muon_and_adam(trunk: nn.Module, head: nn.Module, *, rate: float, decay: float) -> list[Optimizer]:
    """For training from scratch: Muon for the trunk's matrices, Adam for the rest."""
    matrices = [p for p in trunk.parameters() if p.ndim > 1]
    small = [p for p in matrices if min(p.flatten(1).shape) <= MUON_SIDE]
    large = [p for p in matrices if min(p.flatten(1).shape) > MUON_SIDE]
    rest = [*(p for p in trunk.parameters() if p.ndim <= 1), *head.parameters()]
    return [Muon(small, lr=rate, weight_decay=decay), *adam((rest, rate / 4), (large, rate / 20))]


def shuffled(rows: Tensor, steps: int, size: int) -> Tensor:
    """(step, size): passes over `rows` in ever new order. Every batch is full, even from fewer images."""
    passes = [rows[torch.randperm(len(rows))] for _ in range(steps * size // len(rows) + 1)]
    return torch.cat(passes)[: steps * size].view(steps, size)


def train(
    network: nn.Module, stages: Sequence[Stage], optimisers: Sequence[Optimizer], run: Run, title: str = "Training"
) -> list[float]:
    """Run the stages under one schedule, a short warm-up and a linear fall, and return the loss curve."""
    steps = [(stage, step) for stage in stages for step in range(stage.steps)]
    rates = [group["lr"] for optimiser in optimisers for group in optimiser.param_groups]
    losses = torch.zeros(len(steps), device=run.device)
    done, world = run.begin(network, optimisers, losses), processes()
    objective: nn.Module = _Objective(network.train())
    if world > 1:
        objective = DistributedDataParallel(objective, find_unused_parameters=True)
    groups = [group for optimiser in optimisers for group in optimiser.param_groups]
    with progress(title, len(steps) - done, show=run.verbose) as advance, seeded(run.seed, run.device) as reseed:
        for index, (stage, step) in enumerate(steps[done:], done):
            reseed(hash((run.seed, run.phase, index)) % 2**32)
            for group, rate in zip(groups, rates, strict=True):
                group["lr"] = rate * min((index + 1) / (0.05 * len(steps)), 1 - index / len(steps))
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
