"""One ONNX file from raw pixels to probabilities, kept only if onnxruntime agrees with the model."""

import copy
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from orbitpool.errors import InputError
from orbitpool.estimators.predictor import Predictor
from orbitpool.io.atomic import PathLike, replacing
from orbitpool.io.outputs import check_outputs
from orbitpool.nn.novelty import appearance_of
from orbitpool.nn.patches.pool import has_patches
from orbitpool.nn.trunks.quantised import QuantisedTrunk
from orbitpool.runtime.progress import progress
from orbitpool.runtime.torch_state import torch_defaults
from orbitpool.targets.image import ImageTarget
from orbitpool.transforms import TransformSet

TOLERANCE = 1e-3  # The most that onnxruntime's output may differ from the model's.
ROUNDED_TOLERANCE = 0.1  # The same where both round to 8 bits, each in its own way.
OPSET = 18


class _TrunkCall(nn.Module):
    """Stands in for a quantised trunk while the model is traced: it calls the ONNX function of that trunk."""

    def __init__(self, trunk: QuantisedTrunk, name: str, blank: Tensor) -> None:
        from orbitpool.export.quantised_graphs import DOMAIN, GraphBuilder
        from orbitpool.nn.trunks.programs import write_down

        super().__init__()
        self.prepare, self.operator = trunk.program_input, f"{DOMAIN}::{name}"
        self.parts, channels, side, _ = self.prepare(blank).shape
        builder, features = write_down(trunk, channels, side, GraphBuilder)
        self.function = builder.finish(features, name, OPSET)
        self.width = sum(len(positions) for _, positions in features)

    def forward(self, images: Tensor) -> Tensor:
        shape = images.shape[0] * self.parts, self.width
        features = torch.onnx.ops.symbolic(
            self.operator, [self.prepare(images)], dtype=images.dtype, shape=shape, version=1
        )
        return features.reshape(-1, self.parts * self.width)


class _EndToEnd(nn.Module):
    """The model as one module, from raw pixels to activations."""

    def __init__(self, model: Predictor) -> None:
        super().__init__()
        self.network: Any = copy.deepcopy(model.network_).cpu()
        self.preprocess, self.target, self.calls = model.preprocessing_, model.target_, list[_TrunkCall]()
        for pool in list(self.network.modules()):
            if isinstance(trunk := getattr(pool, "trunk", None), QuantisedTrunk):
                blank = self.preprocess(torch.zeros(1, len(self.preprocess.mean), 1, 1))
                pool.trunk = _TrunkCall(trunk, f"Trunk{len(self.calls)}", blank)
                self.calls.append(pool.trunk)

    def forward(self, images: Tensor) -> Tensor:
        images = self.preprocess(images)
        if isinstance(self.target, ImageTarget):
            return self.target.answers(*self.network.assess(images, appearance_of(images)))
        return self.target.activation(self.network(images))


def example_images(model: Predictor, count: int, height: int, width: int) -> np.ndarray:
    """Smooth noise with the training images' mean and spread: (count, channel, height, width)."""
    scaling = model.preprocessing_
    generator = torch.Generator().manual_seed(count)
    coarse = torch.randn(count, len(scaling.mean), height // 4 + 2, width // 4 + 2, generator=generator)
    noise = torch.nn.functional.interpolate(coarse, (height, width), mode="bilinear").numpy()
    mean, deviation = np.array([scaling.mean, scaling.deviation], np.float32)[..., None, None]
    # Models of patch codes standardise to the spread of 0-255 pixels, not to 1.
    return mean + noise * deviation * (64 if has_patches(model.network_) else 1)


def expected_output(model: Predictor, images: np.ndarray) -> np.ndarray:
    """The model's own activations for (batch, channel, height, width) images, in the ONNX output's layout."""
    return np.moveaxis(np.array(model.conformed_activations(list(np.moveaxis(images, 1, -1)))), -1, 1)


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the exporter, whose messages about torch's internals give the user nothing to act on."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            yield
    finally:
        logging.disable(level)


@torch_defaults()
def to_onnx(model: Predictor) -> tuple[bytes, float]:
    """The ONNX file's bytes, and the largest difference between its output and the model's activations.

    The difference is absolute for activations up to 1, and relative for larger ones.
    """
    try:
        import onnxruntime
        import onnxscript
    except ImportError:
        raise InputError("Export needs two more packages: pip install onnxscript onnxruntime.") from None
    if not hasattr(model, "target_"):
        raise InputError("Only a classifier or a segmenter can be exported.")
    for transforms in model.transforms_, *model.get_params(deep=False).values():
        if isinstance(transforms, TransformSet) and not transforms.built_in:
            raise InputError(
                f"This model can't be exported: {transforms} runs a Python function, which ONNX can't hold."
            )
    free, axis = model.export_size_ is None, torch.export.Dim.DYNAMIC
    size = model.export_size_ or (75, 117)
    module = _EndToEnd(model).eval()
    with progress("Exporting", 1), _quietly():
        try:
            program = torch.onnx.export(
                module,
                (torch.from_numpy(example_images(model, 2, *size)),),
                input_names=["images"],
                output_names=[model.target_.activation_name],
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
    described = {name: json.dumps(value) for name, value in model.target_.description().items() if name != "counts"}
    program.model.metadata_props.update(described, transforms=repr(model.transforms_))
    if model.channels is not None:  # The input holds only these channels of the files.
        program.model.metadata_props["channels"] = json.dumps([int(channel) for channel in model.channels])
    proto = program.model_proto
    proto.functions.extend(call.function for call in module.calls)
    contents = proto.SerializeToString()
    session, difference = onnxruntime.InferenceSession(contents, providers=["CPUExecutionProvider"]), 0.0
    for shape in [(1, 64, 64), (3, 131, 10)] if free else [(1, *size), (3, *size)]:
        images = example_images(model, *shape)
        (found,) = session.run(None, {"images": images})
        expected = expected_output(model, images)
        difference = np.maximum(difference, (np.abs(found - expected) / np.abs(expected).clip(min=1)).max())
    if not difference <= (ROUNDED_TOLERANCE if module.calls else TOLERANCE):
        raise InputError(f"The export was not kept: onnxruntime's output differs from the model's by {difference:.1e}.")
    return contents, float(difference)


def export_onnx(model: Predictor, path: PathLike) -> float:
    """Write the model with its scaling, Φ and class names; return how far onnxruntime's probabilities differ.

    The input `images` is float32 (batch, channel, height, width) of raw pixel values; the output is `probabilities`.
    """
    check_outputs([Path(path)], model.files, force=True)
    contents, difference = to_onnx(model)
    with replacing(path) as partial:
        partial.write_bytes(contents)
    return difference
