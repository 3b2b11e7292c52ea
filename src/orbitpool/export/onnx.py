"""One ONNX file from raw pixels to probabilities, kept only if onnxruntime agrees with the model."""

import copy
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from orbitpool.errors import InputError
from orbitpool.estimators.segmenter import TIPoolSegmenter
from orbitpool.io.atomic import PathLike, replacing
from orbitpool.nn.patch_pool import has_patches
from orbitpool.training.torch_state import torch_defaults

TOLERANCE, OPSET = 1e-3, 18


class _EndToEnd(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.network = copy.deepcopy(model.network_).cpu()
        self.prepare = (
            model.fitted_.scaling.standardise if isinstance(model, TIPoolSegmenter) else model.fitted_.framing
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.network(self.prepare(images)).softmax(1)


def takes_any_size(model: Any) -> bool:
    return isinstance(model, TIPoolSegmenter) and all(model.transforms_.exact)


def example_images(model: Any, count: int, height: int, width: int) -> np.ndarray:
    """Smooth noise with the training images' mean and spread: (count, channel, height, width)."""
    scaling = model.fitted_.scaling if isinstance(model, TIPoolSegmenter) else model.fitted_.framing
    generator = torch.Generator().manual_seed(count)
    coarse = torch.randn(count, len(scaling.mean), height // 4 + 2, width // 4 + 2, generator=generator)
    noise = torch.nn.functional.interpolate(coarse, (height, width), mode="bilinear").numpy()
    mean, deviation = np.array([scaling.mean, scaling.deviation], np.float32)[..., None, None]
    return mean + noise * deviation * (64 if has_patches(model.network_) else 1)  # Those scale to 0-255, not to 1.


def input_size(model: Any) -> tuple[int, int]:
    fitted = model.fitted_
    return fitted.shape or ((256, 256) if isinstance(model, TIPoolSegmenter) else (fitted.framing.span,) * 2)


def expected_output(model: Any, images: np.ndarray) -> np.ndarray:
    return np.moveaxis(model._on_conformed().predict_proba(np.moveaxis(images, 1, -1)), -1, 1)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter reports on torch's internals, which are not the user's to act on."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            yield
    finally:
        logging.disable(level)


@torch_defaults()
def to_onnx(model: Any) -> tuple[bytes, float]:
    """The file's contents, and the largest difference from the model's own probabilities."""
    try:
        import onnxruntime
        import onnxscript
    except ImportError:
        raise InputError("Export needs two more packages: pip install onnxscript onnxruntime.") from None
    if not hasattr(model, "predict_proba"):
        raise InputError("Only a classifier or a segmenter can be exported.")
    for transforms in model.transforms_, getattr(model, "augment", None):
        if transforms is not None and not transforms.built_in:
            raise InputError(
                f"This model can't be exported: {transforms} runs a Python function, which ONNX can't hold."
            )
    free, axis = takes_any_size(model), torch.export.Dim.DYNAMIC
    size = (75, 117) if free else input_size(model)
    with _quietly():
        try:
            program = torch.onnx.export(
                _EndToEnd(model).eval(),
                (torch.from_numpy(example_images(model, 2, *size)),),
                input_names=["images"],
                output_names=["probabilities"],
                dynamic_shapes=[{0: axis, 2: axis, 3: axis} if free else {0: axis}],
                opset_version=OPSET,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise InputError(
                f"This model's backbone can't be written as ONNX: {str(error.__cause__).splitlines()[0]}"
            ) from error
    assert program is not None
    graph = program.model.graph
    for node in graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with this computer's paths.
    for value in *graph.inputs, *graph.outputs:
        names = ["batch", "channel", "height", "width"]
        value.shape = onnxscript.ir.Shape(
            [d if isinstance(d, int) else n for d, n in zip(value.shape or (), names, strict=False)]
        )
    program.model.metadata_props.update(classes=json.dumps(model.classes_.tolist()), transforms=repr(model.transforms_))
    if model.channels is not None:  # The input holds only these channels of the files.
        program.model.metadata_props["channels"] = json.dumps([int(channel) for channel in model.channels])
    contents = program.model_proto.SerializeToString()
    session, difference = onnxruntime.InferenceSession(contents, providers=["CPUExecutionProvider"]), 0.0
    for shape in [(1, 64, 64), (3, 131, 10)] if free else [(1, *size), (3, *size)]:
        images = example_images(model, *shape)
        (found,) = session.run(None, {"images": images})
        difference = np.maximum(difference, np.abs(found - expected_output(model, images)).max())
    if not difference <= TOLERANCE:
        raise InputError(
            f"The export was not kept: onnxruntime's probabilities differ from the model's by {difference:.1e}."
        )
    return contents, float(difference)


def export_onnx(model: Any, path: PathLike) -> float:
    """Write the model with its scaling, Φ and class names; return how far onnxruntime's probabilities differ.

    The input `images` is float32 (batch, channel, height, width) of raw pixel values; the output is `probabilities`.
    """
    contents, difference = to_onnx(model)
    with replacing(path) as partial:
        partial.write_bytes(contents)
    return difference
