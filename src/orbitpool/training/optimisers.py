"""Which optimiser takes which parameters."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from orbitpool.training.muon import Muon

MAX_MUON_SIDE = 256  # A matrix whose shorter side exceeds this goes to Adam: orthogonalising it costs more than a step.


def adam(*groups: tuple[Iterable[Tensor], float], weight_decay: float = 0.01) -> list[Optimizer]:
    """AdamW over (parameters, learning rate) groups. Weight decay applies only to matrices."""
    split = []
    for parameters, learning_rate in groups:
        trainable = [parameter for parameter in parameters if parameter.requires_grad]
        for matrices in True, False:
            if chosen := [parameter for parameter in trainable if (parameter.ndim > 1) == matrices]:
                split.append({"params": chosen, "lr": learning_rate, "weight_decay": weight_decay * matrices})
    return [torch.optim.AdamW(split, betas=(0.9, 0.99), fused=True)]


def muon_and_adam(trunk: nn.Module, head: nn.Module, *, learning_rate: float, weight_decay: float) -> list[Optimizer]:
    """For training from scratch: Muon for the trunk's matrices, Adam for the rest."""
    matrices = [p for p in trunk.parameters() if p.ndim > 1]
    small = [p for p in matrices if min(p.flatten(1).shape) <= MAX_MUON_SIDE]
    large = [p for p in matrices if min(p.flatten(1).shape) > MAX_MUON_SIDE]
    rest = [*(p for p in trunk.parameters() if p.ndim <= 1), *head.parameters()]
    return [
        Muon(small, lr=learning_rate, weight_decay=weight_decay),
        *adam((rest, learning_rate / 4), (large, learning_rate / 20)),
    ]
