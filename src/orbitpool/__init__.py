"""Image classifiers and segmenters whose answer doesn't change when the image is turned."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from orbitpool.version import VERSION

if TYPE_CHECKING:
    from orbitpool import nn as nn
    from orbitpool import report as report
    from orbitpool.errors import InputError as InputError
    from orbitpool.estimators.classifier import TIPoolClassifier as TIPoolClassifier
    from orbitpool.estimators.evaluation import cross_validate as cross_validate
    from orbitpool.estimators.evaluation import evaluate as evaluate
    from orbitpool.estimators.invariance import invariance_error as invariance_error
    from orbitpool.estimators.loading import load as load
    from orbitpool.estimators.patch_codes import PatchCodes as PatchCodes
    from orbitpool.estimators.regions import RegionPoolClassifier as RegionPoolClassifier
    from orbitpool.estimators.segmenter import TIPoolSegmenter as TIPoolSegmenter
    from orbitpool.estimators.to_masks import segment_to_folder as segment_to_folder
    from orbitpool.estimators.to_tables import embed_to_csv as embed_to_csv
    from orbitpool.estimators.to_tables import predict_to_csv as predict_to_csv
    from orbitpool.estimators.transfer import transfer_regions as transfer_regions
    from orbitpool.export.bioimageio import export_bioimageio as export_bioimageio
    from orbitpool.export.onnx import export_onnx as export_onnx
    from orbitpool.io.datasets import read_dataset as read_dataset
    from orbitpool.io.images import read_image as read_image
    from orbitpool.io.pairs import pair_masks as pair_masks
    from orbitpool.transforms import TransformSet as TransformSet
    from orbitpool.transforms import custom as custom
    from orbitpool.transforms import flips as flips
    from orbitpool.transforms import rotations as rotations
    from orbitpool.transforms import scales as scales
    from orbitpool.transforms import shifts as shifts

__version__ = VERSION

# Imported on first use, so that `orbitpool --help` doesn't wait for torch.
_HOMES = {
    "InputError": "errors",
    "PatchCodes": "estimators.patch_codes",
    "RegionPoolClassifier": "estimators.regions",
    "TIPoolSegmenter": "estimators.segmenter",
    "cross_validate": "estimators.evaluation",
    "embed_to_csv": "estimators.to_tables",
    "predict_to_csv": "estimators.to_tables",
    "segment_to_folder": "estimators.to_masks",
    "export_bioimageio": "export.bioimageio",
    "export_onnx": "export.onnx",
    "evaluate": "estimators.evaluation",
    "pair_masks": "io.pairs",
    "transfer_regions": "estimators.transfer",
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
__all__ = ["nn", "report"]
__all__ += _HOMES

if "torch" in sys.modules:  # A checkpoint that holds a Φ may be loaded before any of our names is used.
    import_module("orbitpool.transforms")


def __getattr__(name: str) -> Any:
    if name in ("nn", "report"):
        return import_module(f"orbitpool.{name}")
    if name in _HOMES:
        return getattr(import_module(f"orbitpool.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'orbitpool' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
