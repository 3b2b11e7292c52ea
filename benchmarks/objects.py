"""The accuracy and speed of `TIPoolInstanceSegmenter`, from all of a set's training images or from a few."""

import argparse
import json
import time
from pathlib import Path

import numpy as np

import orbitpool as op
from orbitpool.targets.object_matching import Matching, object_scores


def read(folder, split):
    pairs = op.pair_masks(folder / split / "images", folder / split / "masks")
    return [[op.read_image(path) for path in paths] for paths in pairs]


def score(folder, found):
    """The scores of a folder of another program's label images, which are named like the test masks."""
    masks = sorted((folder / "test" / "masks").iterdir())
    pairs = ([op.read_image(path).squeeze().astype(int) for path in (mask, found / mask.name)] for mask in masks)
    return object_scores([Matching.of(*pair) for pair in pairs])


def run(folder, count, effort, seed, keep):
    (images, masks), (test_images, test_masks) = read(folder, "train"), read(folder, "test")
    rows, start = np.sort(np.random.default_rng(seed).permutation(len(images))[:count]), time.perf_counter()
    model = op.TIPoolInstanceSegmenter(effort=effort, random_state=seed)
    model.fit([images[row] for row in rows], [masks[row] for row in rows])
    training = time.perf_counter() - start
    if keep:
        model.save(keep / f"{folder.name}-{len(rows)}.safetensors")
    scores, start = model.measure(test_images, test_masks), time.perf_counter()
    megapixels = sum(labels.size for labels in model.predict(test_images)) / 1e6
    speed = {"training s": training, "megapixels/s": megapixels / (time.perf_counter() - start)}
    return (
        scores | speed | {"training images": len(rows), "held out": model.estimate_ and model.estimate_.scores["ap50"]}
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path, help="folders with train/ and test/, each of images/ and masks/")
    parser.add_argument("--images", type=int, nargs="+", default=[None], help="how many to train on; all by default")
    parser.add_argument("--effort", default="standard")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="save the models in this folder")
    parser.add_argument("--score", type=Path, help="only score these label images, as from `object_peers.py`")
    options = parser.parse_args()
    for folder in options.sets:
        for count in options.images:
            if options.score:
                found = score(folder, options.score)
            else:
                found = run(folder, count, options.effort, options.seed, options.keep)
            print(json.dumps({"set": folder.name} | {k: v and round(v, 3) for k, v in found.items()}), flush=True)
