"""How many re-saved copies the held-out split keeps with their originals, and how many distinct images it joins."""

import argparse
import io
from pathlib import Path

import numpy as np
from PIL import Image

import orbitpool as op
from orbitpool.data.duplicates import DuplicateFinder


def jpeg(image):
    image.save(buffer := io.BytesIO(), "jpeg", quality=70)
    return Image.open(buffer)


EDITS = {
    "JPEG": jpeg,
    "resized": lambda image: image.resize((image.width * 3 // 4, image.height * 3 // 4)),
    "turned by 33°": lambda image: image.rotate(33, Image.Resampling.BILINEAR),
    "turned on a larger canvas": lambda image: image.rotate(33, Image.Resampling.BILINEAR, expand=True),
}


def originals(images, labels):
    finder = DuplicateFinder()
    for image in images:
        finder.add(np.atleast_3d(np.asarray(image)))
    return finder.originals(labels)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path)
    for folder in parser.parse_args().sets:
        paths, names, _ = op.read_dataset(folder)
        images, labels = [Image.open(path).copy() for path in paths], np.unique(names, return_inverse=True)[1]
        print(f"{folder.name}: {1 - len(set(originals(images, labels))) / len(images):.1%} joined to another image")
        for name, edit in EDITS.items():
            first, second = originals([*images, *map(edit, images)], np.tile(labels, 2)).reshape(2, -1)
            print(f"  {name}: {(first == second).mean():.1%} kept together")
