"""TI-pooling at every pixel at once: g(x) = max over φ in Φ of φ⁻¹(f(φ(x)))."""

import math
from collections.abc import Iterator
from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from orbitpool.errors import InputError
from orbitpool.nn import fusion
from orbitpool.nn.chunks import copies_at_once
from orbitpool.transforms import Member, TransformSet
from orbitpool.transforms.dense import Margins, there_and_back
from orbitpool.transforms.members import Custom, Step, Warp

WHOLE = Margins()


class _Maximum(torch.autograd.Function):
    """`torch.maximum` would share a tie's gradient, and `where` is not vectorised. Here the first wins a tie."""

    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor) -> Tensor:
        ctx.save_for_backward(torch.gt(second, first, out=torch.empty_like(first)))
        return torch.maximum(first, second)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        taken = grad * ctx.saved_tensors[0]
        return grad - taken, taken


def _maximum(first: Tensor, second: Tensor) -> Tensor:
    if not second.requires_grad:
        return torch.maximum(first, second)
    if fusion.eager():
        return _Maximum.apply(first, second)
    return second.where((second > first) | second.isnan(), first)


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
        return reduce(_maximum, self._maps(images, margins))

    def _maps(self, images: Tensor, margins: Margins) -> Iterator[Tensor]:
        """Each member's map, back on the image, in Φ's order. Copies of one shape share a call of the trunk."""
        members, room, square = self.transforms.members, 1, False
        if not torch.compiler.is_exporting():
            batch, square = max(1, images.shape[0]), images.shape[-2] == images.shape[-1]
            room = max(1, copies_at_once(self.trunk, images, batch * len(members)) // batch)
        for first in range(0, len(members), room):
            alike: dict[tuple[tuple[Step, ...], bool, Margins], list[Member]] = {}
            for member in members[first : first + room]:
                place = margins.turned(member.turn) if member.steps else WHOLE
                alike.setdefault((member.steps, member.turn.swaps_axes and not square, place), []).append(member)
            made: dict[Member, Tensor] = {}
            for (steps, _, place), group in alike.items():
                copies = torch.cat([member.turn(images) for member in group])
                maps = there_and_back(self._trunk, copies, steps, place, self.stride, self.halo)
                parts = maps.chunk(len(group)) if len(group) > 1 else [maps]
                made |= {member: member.turn.inverse()(part) for member, part in zip(group, parts, strict=True)}
            yield from (made[member] for member in members[first : first + room])

    def _trunk(self, copies: Tensor) -> Tensor:
        height, width = copies.shape[-2:]
        if self.stride > 1 and (torch.compiler.is_exporting() or height % self.stride or width % self.stride):
            extra = [(side + self.stride - 1) // self.stride * self.stride - side for side in (width, height)]
            copies = F.pad(copies, (0, extra[0], 0, extra[1]), "replicate")
        maps = fusion.run(fusion.layers_of(self.trunk), copies)
        if torch.compiler.is_exporting():
            return maps.narrow(-2, 0, height).narrow(-1, 0, width)
        if not torch.is_tensor(maps) or maps.ndim != 4 or maps.shape[-2:] != copies.shape[-2:]:
            got = tuple(maps.shape) if torch.is_tensor(maps) else type(maps).__name__
            raise ValueError(
                f"DenseTIPool needs a map of the image's size, but the trunk turned {tuple(copies.shape)} into {got}. "
                "If it needs sides that are a multiple of some number, pass that as stride."
            )
        return maps[..., :height, :width]
