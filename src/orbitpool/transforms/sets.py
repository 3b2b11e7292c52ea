"""The set Φ: its algebra, and the copies that it makes of a batch."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import overload

import torch
from torch import Tensor

from orbitpool.errors import InputError
from orbitpool.transforms.members import ALL_TURNS, Custom, Member, Turn, Warp
from orbitpool.transforms.warps import Fill, apply_steps, warp_each

MAX_MEMBERS = 4096


class TransformSet:
    """An ordered set of transformations, made by `rotations`, `flips`, `scales`, `shifts` or `custom`.

    `a * b` holds each member of `a` after each member of `b`, with the exact parts of both moved to the
    front. Indexing gives a `Member`; slicing gives a subset.
    """

    def __init__(self, members: Iterable[Member], name: str | None = None) -> None:
        self.members = tuple(dict.fromkeys(members))
        if not 0 < len(self.members) <= MAX_MEMBERS:
            raise InputError(
                f"A transformation set needs from 1 to {MAX_MEMBERS:,} members, not {len(self.members):,}."
            )
        self.name = name
        self._hash = hash(tuple((member.turn, member.angle) for member in self))
        self.built_in = not any(isinstance(step, Custom) for member in self for step in member.steps)
        self._plan()

    def __len__(self) -> int:
        return len(self.members)

    def __iter__(self) -> Iterator[Member]:
        return iter(self.members)

    @overload
    def __getitem__(self, index: int) -> Member: ...
    @overload
    def __getitem__(self, index: slice) -> TransformSet: ...
    def __getitem__(self, index: int | slice) -> Member | TransformSet:
        return TransformSet(self.members[index]) if isinstance(index, slice) else self.members[index]

    def __mul__(self, other: TransformSet) -> TransformSet:
        if not isinstance(other, TransformSet):
            return NotImplemented
        if len(self) * len(other) > 16 * MAX_MEMBERS:
            raise InputError(f"{self} * {other} would have more than the limit of {MAX_MEMBERS:,} members.")
        return TransformSet((a.after(b) for b in other for a in self), f"{self} * {other}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TransformSet) and self.members == other.members

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return self.name or "{" + ", ".join(map(str, self.members)) + "}"

    @property
    def exact(self) -> tuple[bool, ...]:
        """For each member, whether it is a quarter turn or flip."""
        return tuple(member.exact for member in self)

    @property
    def symmetries(self) -> TransformSet:
        """The quarter turns and flips that map the set onto itself: pooling is exactly invariant to these."""
        members = set(self.members)
        return TransformSet(
            Member(turn) for turn in ALL_TURNS if {Member(m.turn.after(turn), m.steps) for m in self} == members
        )

    @property
    def is_group(self) -> bool:
        """Whether it is a group on pixels. Rotations off the grid blur, so they are not."""
        return set(self.symmetries) == set(self)

    def sample(self, count: int, *, generator: torch.Generator | None = None) -> TransformSet:
        """`count` members drawn without replacement, in the set's order."""
        if count < 1:
            raise ValueError(f"count must be at least 1, not {count}.")
        drawn = torch.randperm(len(self), generator=generator)[:count].sort().values
        return TransformSet(self.members[index] for index in drawn.tolist())

    def __call__(self, images: Tensor, *, fill: Fill = "background") -> list[Tensor]:
        """Each member's copy of `images`, (batch, channel, height, width).

        A quarter turn swaps height and width; every other built-in member keeps the frame. What comes
        into the frame is the mean of the image's border (`"background"`) or its mirror image (`"reflect"`).
        """
        made = {index: apply_steps(m.turn(images), m.steps, fill) for index, m in self._singly}
        channels, square = images.shape[1], images.shape[-2] == images.shape[-1]
        for warps, group in self._together:
            for swapped in [None] if square else [False, True]:
                # Turned images go side by side as channels, so one resampling serves them all.
                part = [(turn, indices) for turn, indices in group if swapped in (None, turn.swaps_axes)]
                if not part:
                    continue
                warped = warp_each(torch.cat([turn(images) for turn, _ in part], dim=1), warps, fill)
                for k, block in enumerate(warped):
                    for (_, indices), copy in zip(part, block.split(channels, dim=1), strict=True):
                        made[indices[k]] = copy
        return [made[index] for index in range(len(self.members))]

    def one_each(self, images: Tensor, *, fill: Fill = "background") -> list[Tensor]:
        """Transform each image by a member drawn at random for it, and return each as a batch of one."""
        drawn = torch.randint(len(self), (len(images),))
        made: dict[int, Tensor] = {}
        for index in drawn.unique().tolist():
            member, chosen = self.members[index], (drawn == index).nonzero()[:, 0]
            copies = apply_steps(member.turn(images[chosen.to(images.device)]), member.steps, fill)
            made.update(zip(chosen.tolist(), copies.split(1), strict=True))
        return [made[index] for index in range(len(images))]

    def _plan(self) -> None:
        """Separate the members that are applied one at a time from those that can share a resampling."""
        self._singly: list[tuple[int, Member]] = []
        by_turn: dict[Turn, dict[Warp, int]] = {}
        for index, member in enumerate(self.members):
            if len(member.steps) == 1 and isinstance(step := member.steps[0], Warp):
                by_turn.setdefault(member.turn, {})[step] = index
            else:
                self._singly.append((index, member))
        by_warps: dict[tuple[Warp, ...], list[tuple[Turn, list[int]]]] = {}
        for turn, found in by_turn.items():
            warps = tuple(sorted(found))
            by_warps.setdefault(warps, []).append((turn, [found[warp] for warp in warps]))
        self._together = list(by_warps.items())
