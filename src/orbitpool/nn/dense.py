"""TI-pooling at every pixel at once: g(x) = max over φ in Φ of φ⁻¹(f(φ(x)))."""

import math
from functools import reduce

import torch
from torch import Tensor, nn

from orbitpool.errors import InputError
from orbitpool.nn.execution.maps import earlier_maximum, maps_of_copies
from orbitpool.transforms import TransformSet
from orbitpool.transforms.dense import WHOLE, Margins
from orbitpool.transforms.members import Custom, Warp

GRID = 2**14  # Multiples of its inverse add up exactly in float32, while their sum stays under 1,024.


class DenseTIPool(nn.Module):
    """Feature maps that turn with the image. In a tie the earliest member of Φ wins.

    Parameters
    ----------
    trunk
        Maps (batch, channel, height, width) to (batch, feature, height, width).
    transforms
        The set Φ. Each member must be undoable, so a custom function needs its `inverse`.
    stride
        Each copy is padded to a multiple of this for the trunk, and its map is cropped back.
    halo
        How far the trunk looks from a pixel. Copies off the grid get this much reflected surrounding.
    """

    def __init__(self, trunk: nn.Module, transforms: TransformSet, *, stride: int = 1, halo: int = 0) -> None:
        super().__init__()
        for step in (step for member in transforms for step in member.steps):
            if isinstance(step, Custom) and step.undo is None:
                raise InputError(
                    f"A mask must be turned back, and {step.name} can't be: give custom(..., inverse=...)."
                )
        self.trunk, self.transforms, self.stride, self.halo = trunk, transforms, stride, halo

    def extra_repr(self) -> str:
        return repr(self.transforms)

    @property
    def reach(self) -> int | None:
        """The halo that a tile needs under all of Φ; None if a custom function needs the whole image."""
        steps = [step for member in self.transforms for step in member.steps]
        if not self.transforms.built_in:
            return None
        spreads = ((abs(s.factor.real) + abs(s.factor.imag)) / s.scale**2 for s in steps if isinstance(s, Warp))
        return max([self.halo, *(math.ceil((self.halo + 1) * spread) + 1 for spread in spreads)])

    def forward(self, images: Tensor, margins: Margins = WHOLE) -> Tensor:
        """(batch, channel, height, width) → (batch, feature, height, width). `margins` places a tile."""
        if images.ndim != 4:
            raise ValueError(f"DenseTIPool takes (batch, channel, height, width), not {tuple(images.shape)}.")
        maps = maps_of_copies(self.trunk, images, self.transforms, margins, self.stride, self.halo)  # φ⁻¹(f(φ(x)))
        return reduce(earlier_maximum, maps)


class DenseAverage(DenseTIPool):
    """The mean over Φ, for maps whose last two channels are a direction, of which a maximum would mean nothing.

    Each copy's directions are turned back as well. The copies are rounded so that their sum doesn't depend on their
    order, which is all that a quarter turn of the image changes. So it is for prediction, and gives no gradient.
    """

    def forward(self, images: Tensor, margins: Margins = WHOLE) -> Tensor:
        copies = maps_of_copies(self.trunk, images, self.transforms, margins, self.stride, self.halo)
        total = images.new_zeros(())
        for member, maps in zip(self.transforms, copies, strict=True):
            cos, sin = (round(part(math.radians(member.angle)), 9) for part in (math.cos, math.sin))
            right, down, mirror = maps[:, -2:-1], maps[:, -1:], -1 if member.turn.mirror else 1
            parts = [maps[:, :-2], mirror * cos * right - mirror * sin * down, sin * right + cos * down]
            total = total + (torch.cat(parts, dim=1) * GRID).round()
        return total / (GRID * len(self.transforms))
