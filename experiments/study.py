"""What the scripts share: their options, and a folder of finished steps, from which a stopped run resumes."""

import argparse
import json
import shutil
import zlib
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import orbitpool as op


def options(description, data="an .npz with train_images, train_labels, test_images and test_labels"):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--schedule", choices=["full", "short", "smoke"], default="short")
    parser.add_argument("--data", type=Path, help=data)
    parser.add_argument("--out", type=Path, default=Path("orbitpool-experiments"), help="for models and results")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--bfloat16", action="store_true", help="for Table 1's network, where the processor has it")
    return parser


@contextmanager
def whole(path):
    """A path to write to, which takes its final name only when the block has ended."""
    partial = path.with_suffix(".partial")
    yield partial
    partial.replace(path)


class Study:
    """The steps on one training set under one schedule. Scripts that ask for the same step share it."""

    def __init__(self, args, images):
        self.args = args
        self.folder = args.out / args.schedule / f"{zlib.crc32(np.ascontiguousarray(images)):08x}"
        self.folder.mkdir(parents=True, exist_ok=True)

    def once(self, name, measure):
        """What `measure()` returns, now or in an earlier run."""
        if not (path := self.folder / f"{name}.json").exists():
            with whole(path) as partial:
                partial.write_text(json.dumps(measure()))
        return json.loads(path.read_text())

    def fitted(self, name, model, images, targets):
        path, checkpoints = self.folder / f"{name}.safetensors", self.folder / f"{name}.checkpoints"
        if not path.exists():
            model.set_params(device=self.args.device, random_state=0)
            model.fit(images, targets, checkpoints=checkpoints).save(path)
            shutil.rmtree(checkpoints, ignore_errors=True)
        return op.load(path).set_params(device=self.args.device)


def chart(**settings):
    figure = Figure((6.4, 4), layout="constrained")
    axes = figure.add_subplot(**settings)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def save_figure(args, figure, name):
    path = args.out / args.schedule / f"{name}.png"
    figure.savefig(path, dpi=110)
    print(f"Drawn in {path}")


def print_table(header, rows):
    """In Markdown. Floats are fractions, and are shown in %."""
    for row in [header, ["---"] * len(header), *rows]:
        cells = [f"{100 * cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row]
        print(f"| {' | '.join(cells)} |", flush=True)
