"""Descriptions of a user's own module or functions, by which a checkpoint notices that they have changed."""

import inspect
import re
from contextlib import suppress
from functools import partial

import numpy as np
from torch import Tensor, nn

from orbitpool.estimators.settings import Settings
from orbitpool.io.digests import digest_of
from orbitpool.io.images.in_memory import as_array
from orbitpool.transforms import TransformSet
from orbitpool.transforms.members import Custom

DEPTH = 4  # How far to follow the functions and values that a function uses.


def _described(value: object, depth: int = DEPTH) -> object:
    """JSON that changes with the value's code, settings or numbers, and is the same in every process."""
    if isinstance(value, Tensor) and nn.parameter.is_lazy(value):
        return None
    if isinstance(value, Tensor | np.ndarray):
        return digest_of(None, {"values": as_array(value)})
    if depth and (parts := _parts(value)) is not None:
        return [_described(part, depth - 1) for part in parts]
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


def _parts(value: object) -> list[object] | None:
    """What decides how a module or function behaves; or the items of a collection."""
    if isinstance(value, nn.Module):
        return [repr(value), *value.state_dict().values()]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if inspect.isfunction(value):
        used, source = inspect.getclosurevars(value), None
        with suppress(OSError):  # Python doesn't keep the source of what was typed at its prompt.
            source = inspect.getsource(value)
        code = [source, value.__code__.co_code, value.__code__.co_consts]
        return [*code, value.__defaults__, value.__kwdefaults__, dict(used.nonlocals), dict(used.globals)]
    if isinstance(value, dict):
        return [part for item in value.items() for part in item]
    if callable(value) and not isinstance(value, type) and hasattr(value, "__dict__"):
        return [repr(value), vars(value)]
    return list(value) if isinstance(value, list | tuple) else None


def own_code(settings: Settings) -> list[object]:
    """Descriptions of what `stored_settings` holds only by name."""
    found: list[object] = [value for value in settings.values() if isinstance(value, nn.Module)]
    for value in settings.values():
        if isinstance(value, TransformSet):
            found += [step.function for member in value for step in member.steps if isinstance(step, Custom)]
    return [_described(value) for value in found]
