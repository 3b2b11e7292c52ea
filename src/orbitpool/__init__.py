"""Image classifiers and segmenters whose answer doesn't change when the image is turned."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orbitpool import nn as nn
    from orbitpool.errors import InputError as InputError
    from orbitpool.estimators.classifier import TIPoolClassifier as TIPoolClassifier
    from orbitpool.estimators.invariance import invariance_error as invariance_error
    from orbitpool.estimators.loading import load as load
    from orbitpool.io.datasets import read_dataset as read_dataset
    from orbitpool.io.images import read_image as read_image
    from orbitpool.transforms import TransformSet as TransformSet
    from orbitpool.transforms import custom as custom
    from orbitpool.transforms import flips as flips
    from orbitpool.transforms import rotations as rotations
    from orbitpool.transforms import scales as scales
    from orbitpool.transforms import shifts as shifts

__version__ = "0.1.0"

# Imported on first use, so that `orbitpool --help` doesn't wait for torch.
_HOMES = {
    "InputError": "errors",
    "TIPoolClassifier": "estimators.classifier",
    "TransformSet": "transforms",
    "custom": "transforms",
    "flips": "transforms",
    "invariance_error": "estimators.invariance",
    "load": "estimators.loading",
    "read_dataset": "io.datasets",
    "read_image": "io.images",
    "rotations": "transforms",
    "scales": "transforms",
    "shifts": "transforms",
}
__all__ = ["nn"]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name == "nn":
        return import_module("orbitpool.nn")
    if name in _HOMES:
        return getattr(import_module(f"orbitpool.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'orbitpool' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
