"""Which optimiser takes which parameters."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from orbitpool.training.muon import Muon

MUON_SIDE = 256  # Orthogonalising a matrix whose shorter side is longer costs more than a step.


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
