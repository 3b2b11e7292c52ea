"""Turn each image into one pose that doesn't depend on how it was given."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from orbitpool.transforms import TransformSet
from orbitpool.transforms.framing import on_grid

NOISE = 0.1  # The strength of the pattern that decides between poses which the ramp can't tell apart.


def _noise(count: int) -> np.ndarray:
    """Numbers between -1 and 1 with no pattern. They are part of the model format, so no generator is used."""
    return np.sin(np.arange(1.0, count + 1) ** 2)


@lru_cache(maxsize=8)
def _tables(turns: TransformSet, channels: int, side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where each turn takes each pixel from, (turn, pixel); each channel's weight; and (pixel, turn) templates."""
    places = np.arange(side * side).reshape(side, side)
    sources = np.stack([np.rot90(places[:, ::-1] if m.turn.mirror else places, m.turn.quarters).ravel() for m in turns])
    axis = np.linspace(-1, 1, side)
    # No turn or flip maps this ramp's direction, half way between an axis and a diagonal, onto itself.
    template = (axis + (2**0.5 - 1) * axis[:, None]).ravel() + NOISE * _noise(side * side)
    return sources, 1 + NOISE * _noise(channels), template[sources.argsort(1)].T.copy()


def canonical_pose(images: Tensor, turns: TransformSet) -> Tensor:
    """Each square image under that one of `turns`, a group, in which it agrees best with a fixed template.

    All turned copies of an image give the same result, bit for bit. Pixels are first rounded, so two poses either are
    equal, and then the choice doesn't matter, or differ by far more than float64 can get wrong.
    """
    pixels = on_grid(images).flatten(2)
    sources, weights, templates = map(torch.from_numpy, _tables(turns, int(images.shape[1]), int(images.shape[2])))
    scored = pixels.cpu() if images.is_mps else pixels  # Apple's GPUs have no float64.
    agreement = weights.to(scored.device) @ (scored.double() @ templates.to(scored.device))  # (image, turn)
    best = agreement.argmax(1).to(images.device)
    return pixels.gather(2, sources.to(images.device)[best][:, None].expand_as(pixels)).view_as(images)
