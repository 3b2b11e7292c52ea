"""A trunk's feature maps for all copies of a batch, turned back onto the image."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from orbitpool.nn.execution import fusion
from orbitpool.nn.execution.chunks import copies_at_once
from orbitpool.transforms import Member, TransformSet
from orbitpool.transforms.dense import WHOLE, Margins, there_and_back
from orbitpool.transforms.members import Step


def maps_of_copies(
    trunk: nn.Module, images: Tensor, transforms: TransformSet, margins: Margins, stride: int, halo: int
) -> Iterator[Tensor]:
    """φ⁻¹(f(φ(x))) for each member φ, in Φ's order. Copies of one shape share a call of the trunk."""
    members, chunk_size, square = transforms.members, 1, False
    if not torch.compiler.is_exporting():
        batch, square = max(1, images.shape[0]), images.shape[-2] == images.shape[-1]
        chunk_size = max(1, copies_at_once(trunk, images, batch * len(members)) // batch)
    for first in range(0, len(members), chunk_size):
        alike: dict[tuple[tuple[Step, ...], bool, Margins], list[Member]] = {}
        for member in members[first : first + chunk_size]:
            place = margins.turned(member.turn) if member.steps else WHOLE
            alike.setdefault((member.steps, member.turn.swaps_axes and not square, place), []).append(member)
        made: dict[Member, Tensor] = {}
        for (steps, _, place), group in alike.items():
            copies = torch.cat([member.turn(images) for member in group])
            maps = there_and_back(partial(_same_size_maps, trunk, stride), copies, steps, place, stride, halo)
            parts = maps.chunk(len(group)) if len(group) > 1 else [maps]
            made |= {member: member.turn.inverse()(part) for member, part in zip(group, parts, strict=True)}
        yield from (made[member] for member in members[first : first + chunk_size])


def _same_size_maps(trunk: nn.Module, stride: int, copies: Tensor) -> Tensor:
    height, width = copies.shape[-2:]
    if stride > 1 and (torch.compiler.is_exporting() or height % stride or width % stride):
        extra = [(side + stride - 1) // stride * stride - side for side in (width, height)]
        copies = F.pad(copies, (0, extra[0], 0, extra[1]), "replicate")
    maps = fusion.run(fusion.layers_of(trunk), copies)
    if torch.compiler.is_exporting():
        return maps.narrow(-2, 0, height).narrow(-1, 0, width)
    if not torch.is_tensor(maps) or maps.ndim != 4 or maps.shape[-2:] != copies.shape[-2:]:
        got = tuple(maps.shape) if torch.is_tensor(maps) else type(maps).__name__
        raise ValueError(
            f"DenseTIPool needs a map of the image's size, but the trunk turned {tuple(copies.shape)} into {got}. "
            "If it needs sides that are a multiple of some number, pass that as stride."
        )
    return maps[..., :height, :width]


class _Maximum(torch.autograd.Function):
    """A maximum whose first operand wins ties. `torch.maximum` splits their gradient; `where` isn't vectorised."""

    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor) -> Tensor:
        ctx.save_for_backward(torch.gt(second, first, out=torch.empty_like(first)))
        return torch.maximum(first, second)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        taken = grad * ctx.saved_tensors[0]
        return grad - taken, taken


def earlier_maximum(first: Tensor, second: Tensor) -> Tensor:
    """The larger value at each position. In a tie, all of the gradient goes to `first`."""
    if not second.requires_grad:
        return torch.maximum(first, second)
    if fusion.eager():
        return _Maximum.apply(first, second)
    return second.where((second > first) | second.isnan(), first)
