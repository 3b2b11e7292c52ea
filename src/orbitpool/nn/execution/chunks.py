"""Send copies through a trunk a few at a time, so that they stay in the cache and fit in memory."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from orbitpool.nn.execution.copies import Pooled, ends_in_linear_relu
from orbitpool.nn.execution.fusion import layers_of
from orbitpool.runtime.devices import free_bytes
from orbitpool.transforms import TransformSet

CHUNK_PIXELS = 2**17  # Input pixels in a CPU chunk. At 32 to 64 channels, a layer's output then fits a 32 MB cache.
# The limit for predicting with large trunks: beyond it even a ResNet's or a ViT's layers overflow the cache.
LARGE_PIXELS = 400_000
ACCELERATOR_PIXELS = 2**23  # Enough to fill a GPU.
PIXEL_BYTES = 1024  # The memory allowed for each input pixel: four float32 maps of 64 channels.


def fitting_in_memory(device: torch.device, wanted: int, bytes_each: int) -> int:
    """`wanted`, halved until that many items of `bytes_each` fit in half of the device's free memory."""
    return max(1, wanted >> (2 * wanted * bytes_each // max(1, free_bytes(device))).bit_length())


def uses_batch_statistics(trunk: nn.Module) -> bool:
    norms = (m for m in trunk.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm))
    return any(norm.training or norm.running_mean is None for norm in norms)


def copies_at_once(trunk: nn.Module, images: torch.Tensor, copies: int, *, sparse_gradient: bool = False) -> int:
    """How many of the `copies` to pass to the trunk in one call.

    On a CPU the answer depends only on shapes, so that results are reproducible.

    `sparse_gradient` says that the backward pass is fused, which pays most on one large chunk. A trunk that
    resizes its input says in `working_pixels` how large each copy becomes.
    """
    if torch.compiler.is_compiling():
        return copies
    pixels = getattr(trunk, "working_pixels", images.shape[-2] * images.shape[-1])
    cpu, with_gradients = images.is_cpu, torch.is_grad_enabled()
    if (
        copies * pixels <= CHUNK_PIXELS
        or (with_gradients and (sparse_gradient or not cpu))
        or uses_batch_statistics(trunk)
    ):
        return copies
    if not cpu:
        return max(1, min(copies, fitting_in_memory(images.device, ACCELERATOR_PIXELS, PIXEL_BYTES) // pixels))
    # Every chunk reads all weights, and in training writes their gradients: large trunks need large chunks.
    weights = sum(parameter.numel() for parameter in trunk.parameters())
    budget = max(CHUNK_PIXELS, weights // 4 if with_gradients else min(weights // 4, LARGE_PIXELS))
    return max(1, min(copies, budget // pixels))


def pool_in_chunks(
    pool: Callable[[Tensor, TransformSet], Pooled],
    trunk: nn.Module,
    images: Tensor,
    members: TransformSet,
    *,
    maximum: bool,
) -> Pooled:
    """Compute `pool(images, members)` in chunks of images and, if one image's copies are too many, of members."""
    copies, count = images.shape[0] * len(members), len(members)
    chunk_size = copies_at_once(
        trunk, images, copies, sparse_gradient=maximum and ends_in_linear_relu(layers_of(trunk))
    )
    if chunk_size == copies:
        return pool(images, members)
    first, *others = (
        [members]
        if chunk_size >= count
        else [members[start : start + chunk_size] for start in range(0, count, chunk_size)]
    )
    results = []
    for chunk in images.split(max(1, chunk_size // count)):
        best, winners = pool(chunk, first)
        for index, subset in enumerate(others, 1):
            values, won = pool(chunk, subset)
            if maximum:
                higher = (values > best) | values.isnan()
                best, winners = values.where(higher, best), (won.long() + index * chunk_size).where(higher, winners)
            else:
                best = best.lerp(values, len(subset) / (index * chunk_size + len(subset)))
        results.append((best, winners))
    return Pooled(torch.cat([best for best, _ in results]), torch.cat([winners for _, winners in results]))
