"""The sweep's estimators and commands, on files, each beside what a user would write or pick instead."""

from functools import partial

import numpy as np
import torch
from classification_peers import FineTuned
from classification_speed import fastest_peer
from encoder import batched
from segmentation_peers import Forest
from sklearn.cluster import MiniBatchKMeans
from sklearn.linear_model import LogisticRegression
from timing import pair, timed

import orbitpool as op


@torch.no_grad()
def _loop(views, case):
    for batch in torch.from_numpy(case.read()).split(32):
        views(batch.permute(0, 3, 1, 2).float())


class StockViews(torch.nn.Module):
    """The model's own trunks and head, in a plain loop over the eight turns and flips."""

    def __init__(self, model):
        super().__init__()
        self.framing, self.network = model.fitted_.framing, model.network_

    def forward(self, images):
        x = self.framing(images)
        views = [(x.flip(3) if mirror else x).rot90(k, (2, 3)) for mirror in (0, 1) for k in range(4)]
        views = [view.contiguous(memory_format=torch.channels_last) for view in views]
        pooled = [torch.stack([pool.trunk(view) for view in views]).amax(0) for pool in self.network.pools]
        return self.network.head(torch.cat(pooled, dim=1))


def _fine_tuning_seconds(case):
    """The ResNet's 400 steps, from runs of 10 and 30. It takes three channels."""
    peer, seconds = FineTuned("cpu", 0), []
    for peer.steps in 10, 10, 30:
        seconds.append(timed(lambda: peer.fit(case.read()[..., :3], case.labels))[1])
    return seconds[1] + (seconds[2] - seconds[1]) * 390 / 20


def _classifier(case, backbone, alternative, name):
    """Its rows, and then the seconds of the two alternatives. `alternative` makes the function that predicts."""
    model, peer = op.TIPoolClassifier(backbone=backbone, effort="quick", random_state=0), _fine_tuning_seconds(case)
    yield "fit, beside a ResNet-18", timed(model.fit, case.paths, case.labels)[1], peer
    # A cascade would be sure of its own training images, so it gets others of the same kind.
    if backbone == "auto":
        case.draw(seed=1)
    ours, other = pair(partial(model.predict, case.paths), alternative(model))
    yield f"predict, beside {name}", ours, other
    model.save(case.model)
    yield "predict command", case.command("predict"), case.script() + other
    return model, peer, other


def auto(case):
    def resnet(model):
        peer = fastest_peer(list(case.images[:8, ..., :3]))
        return lambda: peer.predict_proba(list(case.read()[..., :3]))

    yield from _classifier(case, "auto", resnet, "a ResNet-18")


def compact(case):
    model, peer, loop = yield from _classifier(
        case, "compact", lambda model: partial(_loop, StockViews(model), case), "a loop"
    )
    start, example = case.script(), torch.from_numpy(case.images[:2]).permute(0, 3, 1, 2).float()
    yield "train command", case.command("train", "--backbone", "compact", "--effort", "quick"), start + peer
    yield "embed command", case.command("embed"), start + loop
    yield "evaluate command", case.command("evaluate"), start + loop
    yield "report command", case.command("report"), case.script("matplotlib.pyplot") + loop
    export = partial(torch.onnx.export, StockViews(model).eval(), (example,), case.folder / "stock", verbose=False)
    yield "export command", case.command("export"), case.script("onnxscript") + timed(export)[1]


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
    return head, constants


def regions(case):
    model = op.RegionPoolClassifier(200, random_state=0)
    ours = timed(model.fit, case.paths, case.labels)[1]
    step = case.images.shape[1] // model.fitted_.framing.size
    (head, constants), peer = timed(_coates, case, step)
    yield "fit, beside scikit-learn", ours, peer
    ours, plain = pair(
        partial(model.predict, case.paths),
        lambda: head.predict(_coates_features(case.read()[:, ::step, ::step], constants)),
    )
    yield "predict, beside batched PyTorch", ours, plain
    model.save(case.model)
    yield "predict command", case.command("predict"), case.script() + plain


def segmenter(case):
    model, forest = op.TIPoolSegmenter(effort="quick", random_state=0), Forest()
    ours, peer = timed(model.fit, case.paths, case.masks)[1], timed(lambda: forest.fit(case.read(), case.masks))[1]
    yield "fit, beside a forest", ours, peer
    ours, peer = pair(partial(model.predict, case.paths), lambda: forest.predict(case.read()))
    yield "predict, beside a forest", ours, peer
    model.save(case.model)
    yield "predict command", case.command("predict"), case.script() + peer
