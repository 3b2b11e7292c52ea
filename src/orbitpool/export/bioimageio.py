"""A segmenter as a bioimage.io package, which Fiji (deepImageJ), ilastik and QuPath open."""

import hashlib
import io
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from orbitpool.errors import InputError
from orbitpool.estimators.segmenter import TIPoolSegmenter
from orbitpool.export.onnx import OPSET, example_images, expected_output, to_onnx
from orbitpool.io.atomic import PathLike, replacing
from orbitpool.io.outputs import check_outputs
from orbitpool.runtime.torch_state import torch_defaults

PAPER = {
    "text": "Laptev, Savinov, Buhmann and Pollefeys, TI-pooling, CVPR 2016",
    "url": "https://arxiv.org/abs/1604.06318",
}


def _npy(array: np.ndarray) -> bytes:
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@torch_defaults()
def export_bioimageio(model: TIPoolSegmenter, path: PathLike) -> float:
    """Write a .zip with the ONNX weights; return how far onnxruntime's probabilities differ."""
    if not getattr(model, "dense", False):
        raise InputError("Only a segmenter can be packaged for bioimage.io. For a classifier use --format onnx.")
    if not isinstance(model, TIPoolSegmenter):
        raise InputError("Other programs can't turn this model's maps into objects. --format onnx exports the maps.")
    check_outputs([Path(path)], model.files, force=True)
    weights, difference = to_onnx(model)
    pool, free = model.network_.pool, model.export_size_ is None
    smallest = -(-(2 * pool.halo + 1) // pool.stride) * pool.stride
    size = model.export_size_ or (smallest, smallest)
    example, classes = example_images(model, 1, *size), model.classes_.tolist()
    summary = f"A segmenter trained with orbitpool, pooled over {model.transforms_}."
    files = {
        "weights.onnx": weights,
        "test_input.npy": _npy(example),
        "test_output.npy": _npy(expected_output(model, example)),
        "README.md": (
            f"# Segmenter\n\n{summary} It takes raw pixel values, and gives one channel of probabilities for each of "
            f"the mask values {classes}.\n\n# Validation\n\nCheck it on labelled images with `orbitpool evaluate`.\n"
        ).encode(),
    }

    def described(name: str) -> dict[str, str]:
        return {"source": name, "sha256": hashlib.sha256(files[name]).hexdigest()}

    def tensor(name: str, test: str, channels: list[str], space: list[dict[str, Any]]) -> dict[str, Any]:
        axes = [{"type": "batch"}, {"type": "channel", "channel_names": channels}]
        axes += [{"type": "space", "id": axis} | more for axis, more in zip("yx", space, strict=True)]
        return {"id": name, "axes": axes, "test_tensor": described(test), "data": {"type": "float32"}}

    sizes: list[dict[str, Any]] = [{"size": {"min": side, "step": pool.stride} if free else side} for side in size]
    same = [{"size": {"tensor_id": "images", "axis_id": axis}} | ({"halo": pool.halo} if free else {}) for axis in "yx"]
    channels = [f"channel{k}" for k in model.channels or range(example.shape[1])]
    description = {
        "format_version": "0.5.4",
        "type": "model",
        "name": "orbitpool " + "".join(c if c.isascii() and c.isalnum() else "-" for c in Path(path).stem)[:50],
        "description": summary[:1000],
        "documentation": "README.md",
        "tags": ["segmentation", "unet", "onnx", "2d"],
        "cite": [PAPER],
        "inputs": [tensor("images", "test_input.npy", channels, sizes)],
        "outputs": [tensor("probabilities", "test_output.npy", [f"class{k}" for k in range(len(classes))], same)],
        "weights": {"onnx": described("weights.onnx") | {"opset_version": OPSET}},
    }
    files["rdf.yaml"] = json.dumps(description, indent=2).encode()  # JSON is YAML.
    with replacing(path) as partial, zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as package:
        for name, contents in files.items():
            package.writestr(name, contents)
    return difference
