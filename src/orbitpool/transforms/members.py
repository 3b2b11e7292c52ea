"""One transformation: an exact turn of the pixel grid, then steps that change pixel values."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

ImageFunction = Callable[[Tensor], Tensor]
DECIMALS = 6  # Angles, scales and shifts that agree to this many decimals are the same.


@dataclass(frozen=True)
class Turn:
    """An optional left-right mirror, then counter-clockwise quarter turns. It only moves pixels."""

    mirror: bool = False
    quarters: int = 0

    def __call__(self, images: Tensor) -> Tensor:
        """Turn the last two axes."""
        axes = (set(), {-1}, {-2, -1}, {-2})[self.quarters] ^ ({-1} if self.mirror else set())
        flipped = images.flip(sorted(axes)) if axes else images
        return flipped.transpose(-2, -1) if self.swaps_axes else flipped

    @property
    def swaps_axes(self) -> bool:
        return self.quarters % 2 == 1

    def after(self, first: Turn) -> Turn:
        """The composition: `first`, then this turn."""
        quarters = self.quarters + (-first.quarters if self.mirror else first.quarters)
        return Turn(self.mirror != first.mirror, quarters % 4)

    def inverse(self) -> Turn:
        return self if self.mirror else Turn(False, -self.quarters % 4)


ALL_TURNS = tuple(Turn(mirror, quarters) for mirror in (False, True) for quarters in range(4))


@dataclass(frozen=True, order=True)
class Warp:
    """A rotation and a magnification about the centre, then a shift in pixels."""

    angle: float = 0.0
    scale: float = 1.0
    right: float = 0.0
    down: float = 0.0

    @property
    def factor(self) -> complex:
        """What multiplies a position x + iy. The angle is negated because y points down."""
        radians = math.radians(self.angle)
        return complex(self.scale * math.cos(radians), -self.scale * math.sin(radians))

    def after(self, first: Warp) -> Warp:
        """The composition: `first`, then this warp."""
        shift = self.factor * complex(first.right, first.down) + complex(self.right, self.down)
        return Warp(self.angle + first.angle, self.scale * first.scale, shift.real, shift.imag)

    def inverse(self) -> Warp:
        shift = -complex(self.right, self.down) / self.factor
        return Warp(-self.angle, 1 / self.scale, shift.real, shift.imag)

    def rounded(self) -> Warp:
        return Warp(*(round(float(value), DECIMALS) + 0.0 for value in vars(self).values()))


@dataclass(frozen=True)
class Custom:
    """A user's function of a (batch, channel, height, width) tensor."""

    function: ImageFunction
    undo: ImageFunction | None = None

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def inverse(self) -> Custom:
        if self.undo is None:
            raise ValueError(f"{self.name} can't be undone: write custom({self.name}, inverse=...).")
        return Custom(self.undo, self.function)


Step = Warp | Custom


@dataclass(frozen=True)
class Member:
    """One φ of a set Φ: `turn`, then each of `steps`.

    With the turn first, turning the input only permutes a set's copies, bit for bit, whatever follows.
    """

    turn: Turn = ALL_TURNS[0]
    steps: tuple[Step, ...] = ()

    @classmethod
    def of(cls, turn: Turn, *steps: Step) -> Member:
        """Build a member in normal form: consecutive warps are merged, and whole quarter turns move into `turn`."""
        merged: list[Step] = []
        for step in steps:
            if merged and isinstance(step, Warp) and isinstance(previous := merged[-1], Warp):
                merged[-1] = step.after(previous)
            else:
                merged.append(step)
        if merged and isinstance(first := merged[0], Warp):
            quarters = math.ceil(round(first.angle / 90 - 0.5, DECIMALS))
            turn = Turn(False, quarters % 4).after(turn)
            merged[0] = Warp(first.angle - 90 * quarters, first.scale, first.right, first.down)
        rounded = (step.rounded() if isinstance(step, Warp) else step for step in merged)
        return cls(turn, tuple(step for step in rounded if step != Warp()))

    def after(self, first: Member) -> Member:
        """The composition with `first`, in which both turns come before all other steps."""
        return Member.of(self.turn.after(first.turn), *first.steps, *self.steps)

    @property
    def exact(self) -> bool:
        """Whether it is a quarter turn or a flip, and so loses nothing."""
        return not self.steps

    @property
    def angle(self) -> float:
        """Counter-clockwise degrees in [0, 360), applied after the mirror if there is one."""
        return (90 * self.turn.quarters + sum(s.angle for s in self.steps if isinstance(s, Warp))) % 360

    def __str__(self) -> str:
        parts = ["mirror"] * self.turn.mirror + [f"{self.angle:g}°"] * bool(self.angle)
        for step in self.steps:
            if isinstance(step, Custom):
                parts.append(step.name)
                continue
            parts += [f"×{step.scale:g}"] * (step.scale != 1)
            parts += [f"shift({step.right:g}, {step.down:g})"] * bool(step.right or step.down)
        return " ".join(parts) or "identity"
