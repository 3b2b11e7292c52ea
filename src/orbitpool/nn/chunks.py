"""How many copies go through a trunk at once."""

import torch
from torch import nn

CHUNK_PIXELS = 2**17  # At 32 to 64 channels, a layer's output then stays in a 32 MB cache.
LARGE_PIXELS = 400_000  # Beyond this, even a ResNet's or a ViT's layers fall out of it.
ACCELERATOR_PIXELS = 2**23  # Enough to fill a GPU.
PIXEL_BYTES = 1024  # Four float32 maps of 64 channels.


def free_bytes(device: torch.device) -> int:
    """What a GPU has free, with what torch holds there for reuse. MPS shares the host's memory."""
    if device.type != "cuda":
        import psutil

        return psutil.virtual_memory().available
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def fitting(device: torch.device, wanted: int, bytes_each: int) -> int:
    """`wanted`, halved until so many fit in half of the device's free memory."""
    return max(1, wanted >> (2 * wanted * bytes_each // max(1, free_bytes(device))).bit_length())


def uses_batch_statistics(trunk: nn.Module) -> bool:
    norms = (m for m in trunk.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm))
    return any(norm.training or norm.running_mean is None for norm in norms)


def copies_at_once(trunk: nn.Module, images: torch.Tensor, copies: int, *, sparse_gradient: bool = False) -> int:
    """At most `copies`. On a CPU it depends on shapes alone, so that results repeat.

    `sparse_gradient` says that the backward pass is fused, which pays most on one large chunk. A trunk that
    resizes its input says in `working_pixels` how large each copy becomes.
    """
    if torch.compiler.is_compiling():
        return copies
    pixels = getattr(trunk, "working_pixels", images.shape[-2] * images.shape[-1])
    cpu, learning = images.is_cpu, torch.is_grad_enabled()
    if copies * pixels <= CHUNK_PIXELS or (learning and (sparse_gradient or not cpu)) or uses_batch_statistics(trunk):
        return copies
    if not cpu:
        return max(1, min(copies, fitting(images.device, ACCELERATOR_PIXELS, PIXEL_BYTES) // pixels))
    # Every chunk reads all weights, and in training writes their gradients: large trunks need large chunks.
    weights = sum(parameter.numel() for parameter in trunk.parameters())
    budget = max(CHUNK_PIXELS, weights // 4 if learning else min(weights // 4, LARGE_PIXELS))
    return max(1, min(copies, budget // pixels))
