"""Fit an image of any size into a square, whole and centred, in a way that commutes with turns."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from orbitpool.transforms.warps import Fill, border, reflected


@lru_cache(maxsize=1024)
def _weights(length: int, size: int, scale: float, reflect: bool) -> np.ndarray:
    """The (size, length) matrix of an antialiased linear resampling that aligns the centres.

    Centring to a fraction of a pixel is what keeps an odd amount of padding symmetric.
    """
    centres = (np.arange(size)[:, None] - (size - 1) / 2) / scale + (length - 1) / 2
    reach = max(1, 1 / scale)
    taps = np.floor(centres - reach).astype(int) + np.arange(int(2 * reach) + 3)
    weights = np.maximum(0, 1 - np.abs(taps - centres) / reach)
    weights /= weights.sum(1, keepdims=True)
    if not reflect:
        weights *= (taps >= 0) & (taps < length)
    matrix = np.zeros((size, length), np.float32)
    np.add.at(matrix, (np.arange(size)[:, None], reflected(taps, length)), weights)
    return matrix


def rescale(images: Tensor, size: int | tuple[int, int], scale: float, fill: Fill) -> Tensor:
    """Magnify (..., height, width) about its centre into a frame of `size`.

    Around it goes the median of its border, or its reflection.
    """
    height, width = images.shape[-2:]
    frame = (size, size) if isinstance(size, int) else size
    if (height, width) == frame and scale == 1:
        return images
    rows, columns = (
        torch.from_numpy(_weights(side, room, scale, fill == "reflect")).to(images, non_blocking=True)
        for side, room in zip((height, width), frame, strict=True)
    )
    if fill == "reflect":
        return rows @ (images @ columns.T)
    edge = border(images)
    background = torch.topk(edge, edge.shape[-1] // 2).values[..., -1, None, None]
    return rows @ ((images - background) @ columns.T) + background


def middle_of(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """The central crop of a (height, width, channel) image, of at most this size."""
    top, left = (max(0, (side - most) // 2) for side, most in zip(image.shape, (height, width), strict=False))
    return image[top : top + height, left : left + width]
