"""The standard transformation sets: rotations, flips, scales, shifts and custom functions."""

import math
from numbers import Integral

from orbitpool.errors import InputError
from orbitpool.transforms.members import Custom, ImageFunction, Member, Turn, Warp
from orbitpool.transforms.sets import MAX_MEMBERS, TransformSet


def rotations(count: int, *, max_angle: float | None = None) -> TransformSet:
    """`count` evenly spaced rotations: of the full circle, or from −`max_angle` to +`max_angle` degrees."""
    if not isinstance(count, Integral) or not 1 <= count <= MAX_MEMBERS:
        raise InputError(f"The number of rotations must be a whole number from 1 to {MAX_MEMBERS:,}, not {count!r}.")
    if max_angle is None:
        angles, name = [360 * k / count for k in range(count)], f"rotations({count})"
    elif 0 < max_angle <= 180:
        angles = [max_angle * (2 * k - count + 1) / max(count - 1, 1) for k in range(count)]
        name = f"rotations({count}, max_angle={max_angle:g})"
    else:
        raise InputError(f"max_angle must be above 0 and at most 180 degrees, not {max_angle}.")
    return TransformSet((Member.of(Turn(), Warp(angle)) for angle in angles), name)


def flips() -> TransformSet:
    """The identity and the left-right mirror. Wrong for handed objects such as digits."""
    return TransformSet([Member(), Member(Turn(mirror=True))], "flips()")


def scales(*factors: float) -> TransformSet:
    """Magnifications about the centre, within the same frame. Include 1 to keep the image itself."""
    if not factors or not all(0 < factor < math.inf for factor in factors):
        raise InputError(f"Scales must be positive numbers, such as 0.7, 1, 1.4; got {factors}.")
    name = f"scales({', '.join(f'{factor:g}' for factor in factors)})"
    return TransformSet((Member.of(Turn(), Warp(scale=factor)) for factor in factors), name)


def shifts(pixels: float) -> TransformSet:
    """The nine offsets of −`pixels`, 0 and `pixels` along each axis."""
    if not 0 < pixels < math.inf:
        raise InputError(f"A shift must be a positive number of pixels, not {pixels}.")
    offsets = 0, -pixels, pixels
    members = (Member.of(Turn(), Warp(right=right, down=down)) for down in offsets for right in offsets)
    return TransformSet(members, f"shifts({pixels:g})")


def custom(*functions: ImageFunction, inverse: ImageFunction | list[ImageFunction] | None = None) -> TransformSet:
    """The identity, and each of `functions`.

    Parameters
    ----------
    *functions
        Each maps a (batch, channel, height, width) tensor to a tensor or array, treats every image alike
        and gives the same result each time. It needn't be differentiable. Inside an estimator it gets
        standardised pixels, which can be negative, and must keep the image's size.
    inverse
        What undoes the function, or a list with one for each. Only segmentation needs it.
    """
    undos = inverse if isinstance(inverse, list | tuple) else [inverse] * (1 if inverse else len(functions))
    if not functions or not all(map(callable, functions)) or len(undos) != len(functions):
        raise InputError("custom takes one or more functions and, if any inverse, one for each.")
    steps = [Custom(function, undo) for function, undo in zip(functions, undos, strict=True)]
    name = f"custom({', '.join(step.name for step in steps)})"
    return TransformSet([Member(), *(Member(steps=(step,)) for step in steps)], name)
