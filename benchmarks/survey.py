"""Time and peak memory of each command on a survey of 50,000 files, made of jittered copies of a set's test images."""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from timing import measure_command

import orbitpool as op


def write_survey(folder, paths, count):
    """Each copy is turned a little and has its own grain. Its name ends in the number of its original."""
    random = np.random.default_rng(0)
    folder.mkdir()
    for index in range(count):
        original = Image.open(paths[index % len(paths)])
        turned = original.rotate(random.uniform(-8, 8), Image.Resampling.BILINEAR, fillcolor=original.getpixel((0, 0)))
        grainy = np.asarray(turned) + random.integers(-1, 2, np.shape(turned))
        Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(folder / f"{index}-{index % len(paths)}.png")


def correct(batch, labels):
    """Move each suggested image to its true class, as a person would."""
    for path in list(batch.glob("*/*.png")):
        shutil.move(path, batch / labels[int(path.stem.split("-")[1])] / path.name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("set", type=Path, help="the model's folder with test/")
    parser.add_argument("--images", type=int, default=50_000)
    parser.add_argument("--parts", nargs="+", default=["predict", "round"], choices=["predict", "round"])
    options = parser.parse_args()
    paths, labels, _ = op.read_dataset(options.set, split="test")
    with tempfile.TemporaryDirectory() as name:
        root, model = Path(name), options.model
        write_survey(survey := root / "survey", paths, options.images)
        cache = {"ORBITPOOL_CACHE": str(root / "cache")}
        if "predict" in options.parts:
            measure_command("predict", "predict", model, survey, "-o", root / "out.csv")
        if "round" in options.parts:
            measure_command("first suggest", "suggest", "--model", model, survey, "-o", root / "first", **cache)
            correct(root / "first", labels)
            measure_command("train --from", "train", root / "first", "--from", model, "-o", root / "next")
            measure_command("next suggest", "suggest", "--model", root / "next", survey, "-o", root / "second", **cache)
