"""The sweep's estimators and commands, on files, each beside what a user would write or pick instead."""

import subprocess
import sys
from functools import partial

import numpy as np
import tifffile
import torch
from classification_peers import FineTuned
from encoder import batched
from scipy import ndimage
from segmentation_peers import Forest
from sklearn.cluster import MiniBatchKMeans
from sklearn.linear_model import LogisticRegression
from timing import race, timed

import orbitpool as op

# Less than any script that predicts with a pretrained model can do: it imports, builds, reads, and never predicts.
SCRIPT_START = """
import pathlib, sys, tifffile, timm
timm.create_model("resnet18")
[tifffile.imread(path) for path in pathlib.Path(sys.argv[1]).rglob("*.tif")]
"""


class Case:
    """Smooth noise whose brightness is its class, as TIFF files in class folders."""

    def __init__(self, folder, count, side, channels, classes):
        noise = np.random.default_rng(0).normal(size=(count, side, side, channels))
        noise = ndimage.gaussian_filter(noise, (0, 2, 2, 0))
        self.folder, self.labels, self.masks = folder, np.arange(count) % classes, (noise[..., 0] > 0).astype(np.uint8)
        self.images = (noise * 150 + 80 + self.labels[:, None, None, None] * 100 / classes).clip(0, 255).astype("u1")
        self.paths = [folder / "images" / str(label) / f"{k}.tif" for k, label in enumerate(self.labels)]
        for path, image in zip(self.paths, self.images, strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            tifffile.imwrite(path, image.transpose(2, 0, 1), imagej=True, metadata={"axes": "CYX"})

    def read(self):
        return np.stack([tifffile.imread(path).transpose(1, 2, 0) for path in self.paths])

    def command(self, model, seconds):
        """`orbitpool predict`, beside the start of a script plus the alternative's `seconds`."""
        model.save(self.folder / "model")
        images, run = self.folder / "images", partial(subprocess.run, check=True, capture_output=True)
        ours = [sys.executable, "-m", "orbitpool", "predict", self.folder / "model", images, "-o", self.folder / "out"]
        start = timed(run, [sys.executable, "-c", SCRIPT_START, images])[1]
        return {"orbitpool": timed(run, [*ours, "--force"])[1], "a script": start + seconds}


@torch.no_grad()
def _stock_views(model, case):
    """The model's own trunks and head, in a plain loop over the eight turns and flips."""
    for batch in torch.from_numpy(case.read()).split(32):
        x = model.fitted_.framing(batch.permute(0, 3, 1, 2).float())
        views = [(x.flip(3) if mirror else x).rot90(k, (2, 3)) for mirror in (0, 1) for k in range(4)]
        views = [view.contiguous(memory_format=torch.channels_last) for view in views]
        pooled = [torch.stack([pool.trunk(view) for view in views]).amax(0) for pool in model.network_.pools]
        model.network_.head(torch.cat(pooled, dim=1))


def _fine_tuning_seconds(case):
    """The ResNet's 400 steps, from runs of 10 and 30. It takes three channels."""
    peer, seconds = FineTuned("cpu", 0), []
    for peer.steps in 10, 10, 30:
        seconds.append(timed(lambda: peer.fit(case.read()[..., :3], case.labels))[1])
    return seconds[1] + (seconds[2] - seconds[1]) * 390 / 20


def classifiers(case):
    peer = _fine_tuning_seconds(case)
    for backbone in "compact", "auto":
        model = op.TIPoolClassifier(backbone=backbone, effort="quick", random_state=0)
        yield f"{backbone}, fit", {"orbitpool": timed(model.fit, case.paths, case.labels)[1], "ResNet-18": peer}
        ways = {"orbitpool": partial(model.predict, case.paths), "a loop": partial(_stock_views, model, case)}
        seconds = race(ways, 3) if len(case.paths) < 9 else {name: timed(way)[1] for name, way in ways.items()}
        yield f"{backbone}, predict", seconds
        yield f"{backbone}, predict command", case.command(model, seconds["a loop"])


def _coates_features(images, constants):
    codes = batched(torch.from_numpy(images).float(), *constants, 1 if images.shape[1] > 64 else 16)
    return torch.nn.functional.adaptive_avg_pool2d(codes.permute(0, 3, 1, 2), 2).flatten(1).numpy()


def _coates(case, step):
    """scikit-learn's k-means and logistic regression around the batched encoder, with fixed quadrants."""
    images = case.read()[:, ::step, ::step]
    windows = np.lib.stride_tricks.sliding_window_view(images, (6, 6), (1, 2)).transpose(0, 1, 2, 4, 5, 3)
    drawn = np.random.default_rng(0).integers(windows.shape[:3], size=(min(400_000, windows[..., 0, 0, 0].size), 3))
    patches = torch.from_numpy(windows[tuple(drawn.T)]).flatten(1).float()
    patches = (patches - patches.mean(1, keepdim=True)) / (patches.var(1, keepdim=True) + 10).sqrt()
    values, vectors = torch.linalg.eigh(patches.T.cov())
    mean, whitening = patches.mean(0), vectors * (values + 0.1).rsqrt() @ vectors.T
    centroids = MiniBatchKMeans(200, random_state=0).fit((patches - mean) @ whitening).cluster_centers_
    constants = mean, whitening, torch.from_numpy(centroids).float()
    features = _coates_features(images, constants)
    head = LogisticRegression().fit((features - features.mean(0)) / (features.std(0) + 0.1), case.labels)
    return lambda: head.predict(_coates_features(case.read()[:, ::step, ::step], constants))


def regions(case):
    model = op.RegionPoolClassifier(200, random_state=0)
    ours = timed(model.fit, case.paths, case.labels)[1]
    peer, seconds = timed(_coates, case, case.images.shape[1] // model.fitted_.framing.size)
    yield "regions, fit", {"orbitpool": ours, "scikit-learn": seconds}
    yield "regions, predict", race({"orbitpool": partial(model.predict, case.paths), "batched PyTorch": peer}, 2)


def segmenter(case):
    model, forest = op.TIPoolSegmenter(effort="quick", random_state=0), Forest()
    ways = {
        "orbitpool": lambda: model.fit(case.paths, case.masks),
        "forest": lambda: forest.fit(case.read(), case.masks),
    }
    yield "segmenter, fit", {name: timed(way)[1] for name, way in ways.items()}
    seconds = race({"orbitpool": partial(model.predict, case.paths), "forest": lambda: forest.predict(case.read())}, 1)
    yield "segmenter, predict", seconds
    yield "segmenter, predict command", case.command(model, seconds["forest"])


PARTS = {"classifiers": classifiers, "regions": regions, "segmenter": segmenter}
