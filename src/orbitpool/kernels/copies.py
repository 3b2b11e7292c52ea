"""All of Φ's copies of small square images in one pass, from a table of where each pixel comes from."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numba import uint64
from torch import Tensor

from orbitpool.kernels.compiling import cached_njit
from orbitpool.kernels.threads import in_parallel
from orbitpool.transforms import TransformSet
from orbitpool.transforms.warps import Fill, reflected, sampling_grid


@lru_cache(maxsize=16)
def _table(transforms: TransformSet, size: int, fill: Fill) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each output pixel's source indices and bilinear weights, (transform, pixel, 4), and which members are exact.

    The source size² stands for the background.
    """
    sources = np.zeros((len(transforms), size * size, 4), np.uint32)
    weights = np.zeros(sources.shape, np.float32)
    for index, member in enumerate(transforms):
        numbers = member.turn(torch.arange(size * size).view(size, size)).numpy()
        if member.exact:
            sources[index, :, 0] = numbers.ravel()
            continue
        grid = sampling_grid(member.steps, size, size, torch.float64, torch.device("cpu")).numpy()
        where = grid.reshape(-1, 1, 2) * size / 2 + (size - 1) / 2
        corners = np.floor(where).astype(int) + np.array([[0, 0], [1, 0], [0, 1], [1, 1]])
        weights[index] = (1 - abs(where - corners)).prod(-1)
        folded = reflected(corners, size)
        outside = (folded != corners).any(-1) & (fill == "background")
        sources[index] = np.where(outside, size * size, numbers[folded[..., 1], folded[..., 0]])
    return sources, weights, np.array(transforms.exact)


@cached_njit(error_model="numpy")
def _gather(images: Any, sources: Any, weights: Any, exact: Any, out: Any, start: int, stop: int) -> None:
    """Fill `out`, (transform, batch, channel, pixel) with any strides, for the images from `start` to `stop`."""
    size = images.shape[2]
    plane = np.empty(size * size + 1, np.float32)
    for image in range(start, stop):
        for channel in range(images.shape[1]):
            pixels, edge = images[image, channel], 0.0
            for y in range(size):
                edge += np.float64(pixels[0, y]) + pixels[size - 1, y] + pixels[y, 0] + pixels[y, size - 1]
                for x in range(size):
                    plane[uint64(y * size + x)] = pixels[uint64(y), uint64(x)]
            plane[-1] = edge / (4 * size)
            for member in range(len(exact)):
                at, by, target = sources[member], weights[member], out[member, image, channel]
                if exact[member]:
                    for p in range(uint64(size * size)):
                        target[p] = plane[at[p, 0]]
                    continue
                for p in range(uint64(size * size)):
                    upper = by[p, 0] * plane[at[p, 0]] + by[p, 1] * plane[at[p, 1]]
                    target[p] = upper + (by[p, 2] * plane[at[p, 2]] + by[p, 3] * plane[at[p, 3]])


def stacked_copies(images: Tensor, transforms: TransformSet, fill: Fill, channels_last: bool) -> Tensor:
    """`torch.cat(transforms(images))` for square float32 images and members of at most one warp."""
    batch, channels, size, _ = images.shape
    if channels_last:
        out = np.empty((len(transforms), batch, size * size, channels), np.float32).swapaxes(2, 3)
    else:
        out = np.empty((len(transforms), batch, channels, size * size), np.float32)
    pixels, table = images.detach().contiguous().numpy(), _table(transforms, size, fill)
    in_parallel(lambda *share: _gather(pixels, *table, out, *share), batch, 100 * out.size)
    strides = (
        (size * size * channels, 1, size * channels, channels)
        if channels_last
        else (channels * size * size, size * size, size, 1)
    )
    return torch.from_numpy(out).as_strided((len(transforms) * batch, channels, size, size), strides)
