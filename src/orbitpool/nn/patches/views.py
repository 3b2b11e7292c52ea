"""Which copies of an image can be read from codes that are already there.

If the dictionary is closed under some turns, a turned image's codes are its own, permuted in position and
in channel. A shift by whole cells only moves them. Every other copy needs an encoding of its own.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from orbitpool.transforms import Member
from orbitpool.transforms.members import ALL_TURNS, Turn, Warp


def generated(turns: Iterable[Turn]) -> list[Turn]:
    """The smallest group that holds these turns, with the identity first."""
    group = {Turn(), *turns}
    while (larger := {a.after(b) for a in group for b in group}) != group:
        group = larger
    return [turn for turn in ALL_TURNS if turn in group]


def _split(member: Member, group: Sequence[Turn], cell: int | None) -> tuple[Member, Turn, int, int]:
    """Factor a member into the copy to encode, a turn of its codes, and a shift in cells down and right."""
    warp = member.steps[0] if member.steps else Warp()
    if member.turn in group and len(member.steps) <= 1 and isinstance(warp, Warp):
        down, right = (warp.down / cell, warp.right / cell) if cell else (warp.down / 1e9, warp.right / 1e9)
        if down.is_integer() and right.is_integer():
            before = Member.of(Turn(), Warp(-warp.angle if member.turn.mirror else warp.angle, warp.scale))
            return before, member.turn, int(down), int(right)
    return member, Turn(), 0, 0


def plan_views(
    members: Sequence[Member], group: Sequence[Turn], grid: int, cell: int | None
) -> tuple[list[Member], Tensor, Tensor]:
    """The copies to encode; which of them each member reads; and a table (member, turn, cell) → turn × cell.

    Codes are ordered (turn, base code), where code (t, b) is base code b turned by t. `cell` is the cells'
    side in pixels, if all have the same. A shift repeats the cells at the edge.
    """
    encoded: dict[Member, int] = {}
    sources, table = [], []
    for member in members:
        before, turn, down, right = _split(member, group, cell)
        sources.append(encoded.setdefault(before, len(encoded)))
        rows, columns = ((torch.arange(grid) - offset).clamp(0, grid - 1) for offset in (down, right))
        cells = turn(torch.arange(grid * grid).view(grid, grid))[rows][:, columns].flatten()
        table.append(torch.stack([group.index(turn.inverse().after(t)) * grid * grid + cells for t in group]))
    return list(encoded), torch.tensor(sources), torch.stack(table)
