"""Fit an image of any size into a square, whole and centred, in a way that commutes with turns."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from orbitpool.transforms.warps import Fill, border, reflected

# Exact resampling rounds standardised pixels and its weights to multiples of these steps. With pixels up to the limit,
# every sum of products then fits the 53 bits of a float64.
PIXEL_STEP, WEIGHT_STEP, PIXEL_LIMIT = 2**-10, 2**-14, 2**12


def on_grid(images: Tensor) -> Tensor:
    """Standardised pixels, rounded to multiples of `PIXEL_STEP`."""
    return images.clamp(-PIXEL_LIMIT, PIXEL_LIMIT).mul_(1 / PIXEL_STEP).round_().mul_(PIXEL_STEP)


@lru_cache(maxsize=1024)
def resampling_matrix(length: int, size: int, scale: float, reflect: bool, exact: bool = False) -> np.ndarray:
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
    # Adding the reversed matrix makes sure that a weight and its mirror image are rounded alike.
    return np.round((matrix + matrix[::-1, ::-1]) / (2 * WEIGHT_STEP)) * WEIGHT_STEP if exact else matrix


def rescale(images: Tensor, size: int | tuple[int, int], scale: float, fill: Fill, *, exact: bool = False) -> Tensor:
    """Magnify (..., height, width) about its centre into a frame of `size`.

    Around it goes the median of its border, or its reflection. With `exact`, which is for standardised images, no sum
    is rounded. The result then depends neither on the batch nor on how the image is turned, to the last bit.
    """
    height, width = images.shape[-2:]
    frame = (size, size) if isinstance(size, int) else size
    if (height, width) == frame and scale == 1:
        return images
    given, images = images.dtype, on_grid(images).double() if exact else images
    rows, columns = (
        torch.from_numpy(resampling_matrix(side, room, scale, fill == "reflect", exact)).to(images, non_blocking=True)
        for side, room in zip((height, width), frame, strict=True)
    )
    if fill == "reflect":
        return (rows @ (images @ columns.T)).to(given)
    edge = border(images)
    background = torch.topk(edge, edge.shape[-1] // 2).values[..., -1, None, None]
    return (rows @ ((images - background) @ columns.T) + background).to(given)


def middle_of(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """The central crop of a (height, width, channel) image, of at most this size."""
    top, left = (max(0, (side - most) // 2) for side, most in zip(image.shape, (height, width), strict=False))
    return image[top : top + height, left : left + width]
