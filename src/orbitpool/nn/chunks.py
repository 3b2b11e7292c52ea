"""How many copies go through a trunk at once."""

import torch
from torch import nn

CHUNK_PIXELS = 2**17  # At 32 to 64 channels, a layer's output then stays in a 32 MB cache.
LARGE_PIXELS = 900_000  # Beyond this, even a ResNet's or a ViT's layers fall out of it.
ACCELERATOR_PIXELS = 2**23  # Enough to fill a GPU, in a few GB.


def uses_batch_statistics(trunk: nn.Module) -> bool:
    norms = (m for m in trunk.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm))
    return any(norm.training or norm.running_mean is None for norm in norms)


def copies_at_once(trunk: nn.Module, images: torch.Tensor, copies: int, *, sparse_gradient: bool = False) -> int:
    """At most `copies`. It depends on shapes alone, never on free memory, so that results repeat.

    `sparse_gradient` says that the backward pass is fused, which pays most on one large chunk.
    """
    if torch.compiler.is_compiling():
        return copies
    pixels, cpu, learning = images.shape[-2] * images.shape[-1], images.device.type == "cpu", torch.is_grad_enabled()
    if copies * pixels <= CHUNK_PIXELS or (learning and (sparse_gradient or not cpu)) or uses_batch_statistics(trunk):
        return copies
    # Every chunk reads all weights, and in training writes their gradients: large trunks need large chunks.
    weights = sum(parameter.numel() for parameter in trunk.parameters())
    budget = (
        max(CHUNK_PIXELS, weights // 4 if learning else min(weights // 4, LARGE_PIXELS)) if cpu else ACCELERATOR_PIXELS
    )
    return max(1, min(copies, budget // pixels))
