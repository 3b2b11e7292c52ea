"""Resampling. Positions are pixels from the image's centre, so non-square images don't shear."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from orbitpool.transforms.members import Custom, Step, Warp

Fill = Literal["background", "reflect"]
CACHED_PIXELS = 2**18  # Grids of up to this many pixels are cached, since building one costs as much as using it.


def border(images: Tensor) -> Tensor:
    """The outermost pixels, (..., pixel). Turning the image only reorders them."""
    sides = images[..., 0, :], images[..., -1, :], images[..., :, 0], images[..., :, -1]
    return torch.cat(sides, dim=-1)


def reflected(index: Any, length: int) -> Any:
    """Whole-number positions, in an array or tensor, mirrored at both edges into `range(length)`."""
    return (2 * length - 1 - abs(2 * (index % (2 * length)) - (2 * length - 1))) // 2


def positions(height: int, width: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    """Each pixel's x, (1, width), and y, (height, 1), from the centre."""
    y = torch.arange(height, dtype=dtype, device=device) - (height - 1) / 2
    x = torch.arange(width, dtype=dtype, device=device) - (width - 1) / 2
    return x[None, :], y[:, None]


def central_disc(height: int, width: int) -> Tensor:
    """Which pixels stay in the frame at every angle."""
    return torch.hypot(*positions(height, width, torch.float32, torch.device("cpu"))) < min(height, width) / 2


def sampling_grid(warps: tuple[Any, ...], height: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Where each warp takes each pixel from: (1, warp × height, width, 2), for `grid_sample`."""
    x, y = positions(height, width, dtype, device)
    rows = [
        [math.cos(math.radians(w.angle)) / w.scale, math.sin(math.radians(w.angle)) / w.scale, w.right, w.down]
        for w in warps
    ]
    cos, sin, right, down = torch.tensor(rows, dtype=dtype, device=device).T[..., None, None]
    x, y = x - right, y - down
    grid = torch.stack([(cos * x - sin * y) * (2 / width), (sin * x + cos * y) * (2 / height)], dim=-1)
    return grid.reshape(1, -1, width, 2)


# Outside inference mode, so that a grid made for a prediction can serve a later backward pass.
_cached_grid = lru_cache(maxsize=16)(torch.inference_mode(False)(sampling_grid))


def resample(images: Tensor, grid: Tensor, fill: Fill, mode: str = "bilinear") -> Tensor:
    """`grid_sample` in the grid's precision, with the given fill outside the frame."""
    grid, pixels = grid.expand(images.shape[0], -1, -1, -1), images.to(grid.dtype)
    if fill == "reflect":
        sampled = F.grid_sample(pixels, grid, mode, "reflection", align_corners=False)
    else:
        background = border(pixels).mean(-1)[..., None, None]
        sampled = F.grid_sample(pixels - background, grid, mode, "zeros", align_corners=False) + background
    return sampled.to(images.dtype)


def warp_each(images: Tensor, warps: tuple[Warp, ...], fill: Fill) -> tuple[Tensor, ...]:
    """The images under each warp, from one resampling. The grid is never in half precision."""
    height, width = images.shape[-2:]
    reusable = not torch.compiler.is_compiling() and len(warps) * height * width <= CACHED_PIXELS
    dtype = torch.promote_types(images.dtype, torch.float32)
    grid = (_cached_grid if reusable else sampling_grid)(warps, height, width, dtype, images.device)
    return resample(images, grid, fill).split(height, dim=-2)


def apply_steps(images: Tensor, steps: Sequence[Step], fill: Fill) -> Tensor:
    for step in steps:
        if isinstance(step, Custom):
            # A copy, because the function may work in place.
            result = step.function(images.clone(memory_format=torch.contiguous_format))
            result = torch.as_tensor(result, dtype=images.dtype, device=images.device)
            if result.ndim != 4 or result.shape[:2] != images.shape[:2]:
                raise ValueError(
                    f"custom({step.name}) must return (batch, channel, height, width) with the batch and "
                    f"channels it was given; it turned {tuple(images.shape)} into {tuple(result.shape)}."
                )
            images = result
        else:
            (images,) = warp_each(images, (step,), fill)
    return images
