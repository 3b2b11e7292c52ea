"""A saved classifier's speed, as a multiple of a ResNet-18's that is averaged over 8 views at 96 pixels.

To hold both to AVX2, set ATEN_CPU_CAPABILITY=avx2, ONEDNN_MAX_CPU_ISA=AVX2, MKL_ENABLE_INSTRUCTIONS=AVX2,
NUMBA_CPU_NAME=haswell and NUMBA_CPU_FEATURES=+avx,+avx2,+fma.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import timm
import torch
from classification_peers import VIEWS, Peer, view
from PIL import Image
from timing import race

import orbitpool as op


class FastResNet(Peer):
    """Its weights are cast once and its views share a batch. What it was trained on doesn't change its speed."""

    def __init__(self, dtype):
        super().__init__("cpu", 0)
        self.dtype = dtype
        self.network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=10)
        self.network.eval().to(dtype, memory_format=torch.channels_last)

    @torch.no_grad()
    def predict_proba(self, images):
        results = []
        for start in range(0, len(images), 8):
            arrays = [x if isinstance(x, np.ndarray) else np.asarray(Image.open(x)) for x in images[start : start + 8]]
            batch = self.prepare(arrays).to(self.dtype)
            views = torch.cat([view(batch, *each) for each in VIEWS]).contiguous(memory_format=torch.channels_last)
            results.append(self.network(views).float().unflatten(0, (8, -1)).mean(0).softmax(1))
        return torch.cat(results).numpy()


def fastest_peer(arrays):
    dtypes = [torch.float32, *[torch.bfloat16] * (torch.backends.cpu.get_cpu_capability() == "AVX512")]
    peers = [FastResNet(dtype) for dtype in dtypes]
    seconds = race({peer: lambda peer=peer: peer.predict_proba(arrays) for peer in peers}, rounds=2)
    return min(peers, key=seconds.get)


def measure(model, paths):
    """Images a second, and the multiple of the peer's, through each interface."""
    arrays = [op.read_image(path) for path in paths]
    model.predict_proba(arrays)
    cases = {"arrays": [arrays], "files": [paths], "one image": [[array] for array in arrays[::4]]}
    for name, calls in cases.items():
        peer, part = fastest_peer(arrays[: min(8, len(calls[0]))]), len(calls[0]) // 4 or 1
        # The peer takes equally long for every image, so a quarter of them is enough to time it.
        few = [calls[0][:part]] if len(calls) == 1 else calls[::4]
        ours, other = race(
            {
                "ours": lambda calls=calls: [model.predict_proba(images) for images in calls],
                "peer": lambda peer=peer, few=few: [peer.predict_proba(images) for images in few],
            },
            rounds=2,
        ).values()
        rates = sum(map(len, calls)) / ours, sum(map(len, few)) / other
        yield name, {"images/s": round(rates[0]), "peer": round(rates[1]), "ratio": round(rates[0] / rates[1], 2)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", nargs="+", type=Path, help="a model, then its set's folder with test/; and so on")
    parser.add_argument("--images", type=int, default=320)
    options = parser.parse_args()
    for file, folder in zip(options.pairs[::2], options.pairs[1::2], strict=True):
        paths = op.read_dataset(folder, split="test").images
        paths = [paths[index] for index in np.random.default_rng(0).permutation(len(paths))[: options.images]]
        print(json.dumps({"model": file.stem} | dict(measure(op.load(file, device="cpu"), paths))), flush=True)
