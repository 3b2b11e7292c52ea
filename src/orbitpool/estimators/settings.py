"""An estimator's constructor arguments: their defaults, and their form in a model file."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import nn

from orbitpool.errors import InputError
from orbitpool.transforms import TransformSet, flips, rotations
from orbitpool.transforms.records import from_record, to_record

Settings = dict[str, Any]
CHANGEABLE = "channels", "channel_axis", "projection", "image_shape", "tile_size", "background", "flip_masks"
"""These may be changed after a fit, and are saved as they then are."""
LOCAL = "device", "verbose", "n_jobs", "memory"
"""These belong to the machine at hand, and are not saved."""


def default_transforms(given: TransformSet | None) -> TransformSet:
    if given is not None and not isinstance(given, TransformSet):
        raise InputError(f"transforms must be a set such as rotations(8) * flips(), not {given!r}.")
    return rotations(4) * flips() if given is None else given


def _as_json(value: object) -> object:
    if isinstance(value, TransformSet):
        return {"transforms": to_record(value)}
    if isinstance(value, nn.Module):
        return {"module": type(value).__name__}
    if isinstance(value, np.random.RandomState):
        return None  # The seed that was drawn from it is in the provenance.
    return np.asarray(value).tolist() if isinstance(value, np.generic | np.ndarray | tuple | list | range) else value


def stored_settings(settings: Settings) -> Settings:
    return {name: _as_json(value) for name, value in settings.items() if name not in LOCAL}


def restored_settings(
    stored: Settings, own_sets: Mapping[str, TransformSet | None], own_module: nn.Module | None
) -> Settings:
    """The inverse of `stored_settings`, given again the user's functions and module, which a file can't hold."""
    settings = dict(stored)
    for name, value in stored.items():
        if isinstance(value, dict) and "transforms" in value:
            settings[name] = from_record(value["transforms"], own_sets[name])
        elif isinstance(value, dict):
            if own_module is None:
                raise InputError(f"It has your own {value['module']}; in Python, pass one to load(path, backbone=...).")
            settings[name] = own_module
    return settings


def state_arrays(network: nn.Module) -> dict[str, np.ndarray]:
    return {key: value.cpu().contiguous().numpy() for key, value in network.state_dict().items()}
