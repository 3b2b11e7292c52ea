"""Small trunks that train from scratch in seconds on a CPU."""

from collections.abc import Sequence

from torch import Tensor, nn

from orbitpool.nn.steerable import ANGLES, FieldNorm, OverAngles, SteerableConv
from orbitpool.nn.ti_pool import TIPool
from orbitpool.transforms import TransformSet, rotations
from orbitpool.transforms.members import Warp
from orbitpool.transforms.warps import Fill

FEATURES = 512


def compact_trunk(channels: int, size: int, width: int = 32) -> nn.Sequential:
    """Blocks that halve the image down to about 4 × 4, then one wide layer.

    Pooling comes before the normalisation so that each halving is one fused kernel. The map is flattened,
    not averaged: once the maximum has found a pose, position is informative.
    """
    layers: list[nn.Module] = [
        nn.Conv2d(channels, width, 5, padding=2),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.BatchNorm2d(width),
    ]
    halvings = max(0, (size // 4).bit_length() - 2)
    widths = {0: [], 1: [2], 2: [2, 4]}.get(halvings) or [1.5, 3, *[4] * (halvings - 2)][:halvings]
    inputs, size = width, size // 2
    for outputs in (int(factor * width) for factor in widths):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.BatchNorm2d(outputs)]
        inputs, size = outputs, size // 2
        if size < 16:
            layers += [nn.Conv2d(outputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(inputs * size * size, FEATURES), nn.ReLU())


def steerable_trunk(channels: int, size: int, fields: Sequence[int]) -> nn.Sequential:
    """Gives the same features under every quarter turn, and nearly the same under eighths.

    It learns each pattern once for all angles, so it needs a fraction of the other trunk's passes. `fields` are
    those of the first halving, the last halving, and the two layers after it.
    """
    first, halved, middle, last = fields
    layers: list[nn.Module] = []
    inputs, size = channels, size - 4
    while not layers or size > 11:
        outputs = halved if layers and size < 24 else first
        layers += [SteerableConv(inputs, outputs, 5, 2 if layers else 0, first=not layers), nn.ReLU()]
        layers += [nn.MaxPool2d(2 + size % 2, 2), FieldNorm(outputs)]  # Dropping an odd row would break the symmetry.
        inputs, size = outputs, size // 2
    for outputs, padding in (middle, 2), (last, 0 if size > 5 else 2):
        layers += [SteerableConv(inputs, outputs, 5, padding), FieldNorm(outputs), nn.ReLU()]
        inputs = outputs
    return nn.Sequential(*layers, OverAngles(), nn.Linear(last, FEATURES), nn.ReLU())


def suits_steering(transforms: TransformSet) -> bool:
    """Whether Φ has the eight angles, and only steps that commute with a quarter turn."""
    steps = (step for member in transforms for step in member.steps)
    centred = all(isinstance(step, Warp) and not (step.right or step.down) for step in steps)
    return centred and set(rotations(ANGLES)) <= set(transforms) and set(rotations(4)) <= set(transforms.symmetries)


class SteerablePool(TIPool):
    """TI-pooling of a steerable trunk. Copies a quarter turn apart have equal features, so only one in four is made."""

    def __init__(self, trunk: nn.Module, transforms: TransformSet, *, fill: Fill) -> None:
        super().__init__(trunk, transforms, fill=fill)
        self.distinct = TransformSet(member for member in transforms if not member.turn.quarters)

    def forward(self, images: Tensor) -> Tensor:
        return self._pool(images, self.distinct, maximum=True).values
