"""Apply an image-to-map function to a transformed copy, and bring the map back onto the image."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from orbitpool.transforms.members import Custom, Step, Turn, Warp
from orbitpool.transforms.warps import apply_steps, positions, resample


class Margins(NamedTuple):
    """How many pixels of the whole image lie beyond each side of a tile."""

    top: int = 0
    left: int = 0
    bottom: int = 0
    right: int = 0

    def turned(self, turn: Turn) -> "Margins":
        top, left, bottom, right = self
        if turn.mirror:
            left, right = right, left
        for _ in range(turn.quarters):
            top, left, bottom, right = right, top, left, bottom
        return Margins(top, left, bottom, right)


WHOLE = Margins()  # The margins of a whole image, as opposed to a tile.


def _read(source: Tensor, height: int, width: int, factor: complex, offset: complex) -> Tensor:
    """A height × width image whose pixel at z = x + iy from its centre is the source's at factor·z + offset."""
    x, y = positions(height, width, torch.promote_types(source.dtype, torch.float32), source.device)
    across = (factor.real * x - factor.imag * y + offset.real) * (2 / source.shape[-1])
    down = (factor.imag * x + factor.real * y + offset.imag) * (2 / source.shape[-2])
    return resample(source, torch.stack([across, down], dim=-1)[None], "reflect")


def _warped(
    function: Callable[[Tensor], Tensor], images: Tensor, warp: Warp, margins: Margins, stride: int, halo: int
) -> Tensor:
    """Apply `function` to a warped copy, and warp its maps back.

    The copy's canvas holds the whole warped tile and its halo, so that no corner is lost. The canvas is aligned to the
    stride of the whole image's warped pixels, so that every tile sees the same samples.
    """
    height, width = images.shape[-2:]
    centre = complex(margins.left - margins.right, margins.top - margins.bottom) / 2  # From the whole's centre.
    origin = -complex(width + margins.left + margins.right - 1, height + margins.top + margins.bottom - 1) / 2
    factor = warp.factor
    landing = factor * centre + complex(warp.right, warp.down) - origin
    cos, sin = abs(factor.real), abs(factor.imag)
    sides, middles = [], []
    for at, extent in (landing.real, cos * width + sin * height), (landing.imag, sin * width + cos * height):
        first = math.floor((at - extent / 2 - halo - 1) / stride) * stride
        sides.append(math.ceil((at + extent / 2 + halo + 2) / stride) * stride - first)
        middles.append(first + (sides[-1] - 1) / 2)
    drift = complex(*middles) - landing
    maps = function(_read(images, sides[1], sides[0], 1 / factor, drift / factor))
    return _read(maps, height, width, factor, -drift)


def there_and_back(
    function: Callable[[Tensor], Tensor],
    images: Tensor,
    steps: Sequence[Step],
    margins: Margins,
    stride: int,
    halo: int,
) -> Tensor:
    """Apply `steps` to the images, then `function`, and then undo the steps on its maps."""
    if not steps:
        return function(images)
    step, *rest = steps

    def inner(copy: Tensor) -> Tensor:
        return there_and_back(function, copy, rest, Margins(), stride, halo)

    if isinstance(step, Custom):
        return apply_steps(inner(apply_steps(images, [step], "reflect")), [step.inverse()], "reflect")
    return _warped(inner, images, step, margins, stride, halo)
