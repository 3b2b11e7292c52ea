"""Released model files that are too large to commit, rebuilt from their header and a seed for their weights.

`fixtures/format-1-seeded.json.gz` has one record for each model: the header that the release wrote, each tensor's
dtype, shape, mean and deviation, the seed, and the answers that the release gave with the seeded weights.
"""

import gzip
import json
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file
from torch import nn

FIXTURES = Path(__file__).parent / "fixtures"
FEATURE_STEP = 16  # Every sixteenth feature is recorded.


def records():
    return json.loads(gzip.decompress((FIXTURES / "format-1-seeded.json.gz").read_bytes()))


def write_seeded(record, path):
    random, tensors = np.random.RandomState(record["seed"]), {}  # numpy promises that this stream never changes.
    for name, (dtype, shape, mean, deviation) in sorted(record["tensors"].items()):
        values = np.asarray(mean + deviation * random.standard_normal(shape))
        tensors[name] = np.asarray(np.abs(values) + mean / 2 if name.endswith("running_var") else values, dtype)
    save_file(tensors, path, {"orbitpool": record["header"]})


def own_code(name):
    """What `load` must be given again for the model that has a user's module and function."""
    import orbitpool as op

    trunk = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten())
    return {"backbone": trunk, "transforms": op.flips() * op.custom(torch.neg)} if name == "own-module" else {}


def probe_images(channels):
    """Two smooth 8-bit images of different sizes."""
    random = np.random.RandomState(channels)
    return [random.randint(0, 256, (side, 5, channels)).astype(np.uint8).repeat(4, 0).repeat(5, 1) for side in (4, 7)]


def answers(model):
    images = probe_images(model.fitted_.pixels.channels)
    if not hasattr(model, "transform"):
        return {"probabilities": np.concatenate([found[::3, ::3].ravel() for found in model.predict_proba(images)])}
    return {"probabilities": model.predict_proba(images), "features": model.transform(images)[:, ::FEATURE_STEP]}
