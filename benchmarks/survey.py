"""Time and peak memory of each command on a survey of 50,000 files, made of jittered copies of a set's test images."""

import argparse
import cProfile
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from timing import measure_command, timed

import orbitpool as op
from orbitpool.nn.novelty import Novelty, appearance_of

PARTS = ["predict", "novelty", "round"]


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


def share_of_novelty(model, paths):
    """The share of a prediction's time that goes to the pixel statistics, the outlier scores and their thresholds."""
    model.predict(paths[:50])
    with cProfile.Profile() as profile:
        _, seconds = timed(model.predict, paths)
    parts = {function.__code__ for function in (appearance_of, Novelty.strangeness, Novelty.forward)}
    return sum(entry.totaltime for entry in profile.getstats() if entry.code in parts) / seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("set", type=Path, help="the model's folder with test/")
    parser.add_argument("--images", type=int, default=50_000)
    parser.add_argument("--parts", nargs="+", default=PARTS, choices=PARTS)
    options = parser.parse_args()
    paths, labels, _ = op.read_dataset(options.set, split="test")
    with tempfile.TemporaryDirectory() as name:
        root, model = Path(name), options.model
        write_survey(survey := root / "survey", paths, options.images)
        cache = {"ORBITPOOL_CACHE": str(root / "cache")}
        if "predict" in options.parts:
            measure_command("predict", "predict", model, survey, "-o", root / "out.csv")
        if "novelty" in options.parts:
            print(f"novelty: {share_of_novelty(op.load(model), paths[::4]):.1%} of the time of prediction")
        if "round" in options.parts:
            measure_command("first suggest", "suggest", "--model", model, survey, "-o", root / "first", **cache)
            correct(root / "first", labels)
            measure_command("train --from", "train", root / "first", "--from", model, "-o", root / "next")
            measure_command("next suggest", "suggest", "--model", root / "next", survey, "-o", root / "second", **cache)
            os.environ.update(cache)
            loaded, batch = op.load(model), op.read_dataset(root / "first")
            files = list(survey.iterdir())
            updating, suggesting = timed(loaded.update, batch.images, batch.labels), timed(op.suggest, loaded, files)
            print(f"in Python: update {updating[1]:.0f} s, suggest {suggesting[1]:.0f} s")
