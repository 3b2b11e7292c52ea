"""The one training loop."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from orbitpool.training.muon import Muon
from orbitpool.training.progress import progress

CURVE_POINTS = 100


@dataclass(frozen=True)
class Stage:
    """`steps` calls of `loss`, which draws its own batch. `cost` is one step's share of the time."""

    steps: int
    loss: Callable[[], Tensor]
    cost: float = 1


def muon_and_adam(network: nn.Module, head: nn.Module, *, rate: float, decay: float) -> list[Optimizer]:
    """Muon for the hidden weights; Adam for the head, biases and gains."""
    last = set(head.parameters())
    hidden = [p for p in network.parameters() if p.ndim > 1 and p not in last]
    rest = [p for p in network.parameters() if p.ndim <= 1 or p in last]
    adam = torch.optim.AdamW(rest, lr=rate / 4, betas=(0.9, 0.99), weight_decay=0.01, fused=True)
    return [Muon(hidden, lr=rate, weight_decay=decay), adam] if hidden else [adam]


def batches(count: int, size: int) -> Iterator[Tensor]:
    """Indices without end, reshuffled each pass. Every batch is full, even from fewer images."""
    waiting = torch.empty(0, dtype=torch.long)
    while True:
        while len(waiting) < size:
            waiting = torch.cat([waiting, torch.randperm(count)])
        yield waiting[:size]
        waiting = waiting[size:]


def train(stages: Sequence[Stage], optimisers: Sequence[Optimizer], *, verbose: bool) -> list[float]:
    """Run the stages under one schedule, a short warm-up and a linear fall, and return the loss curve."""
    groups = [(group, group["lr"]) for optimiser in optimisers for group in optimiser.param_groups]
    steps = [stage for stage in stages for _ in range(stage.steps)]
    losses = []
    with progress("Training", sum(stage.cost for stage in steps), show=verbose) as advance:
        for index, stage in enumerate(steps):
            for group, rate in groups:
                group["lr"] = rate * min((index + 1) / (0.05 * len(steps)), 1 - index / len(steps))
            loss = stage.loss()
            loss.backward()
            for optimiser in optimisers:
                optimiser.step()
                optimiser.zero_grad()
            losses.append(loss.item())
            advance(stage.cost)
    curve = torch.tensor(losses)
    if not curve.isfinite().all():
        raise FloatingPointError("Training diverged: the loss is not finite. Look for extreme pixel values.")
    return [float(part.mean()) for part in curve.chunk(CURVE_POINTS)]
