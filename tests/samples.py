"""Small synthetic data sets, and other things that several test files use."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

SHARED = Path(__file__).parents[2] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="the outside data in ../shared is not here")
OUTLINES = {
    "bar": [(-0.8, -0.15), (0.8, -0.15), (0.8, 0.15), (-0.8, 0.15)],
    "corner": [(-0.6, -0.6), (-0.25, -0.6), (-0.25, 0.25), (0.6, 0.25), (0.6, 0.6), (-0.6, 0.6)],
    "wedge": [(0, -0.8), (0.6, 0.55), (-0.6, 0.55)],
}


def shapes(count, seed=0, *, size=24, turned=True):
    """Dark polygons on a bright background, and their names. Without a `size`, each image has its own."""
    random, images, labels = np.random.default_rng(seed), [], []
    for index in range(count):
        name = list(OUTLINES)[index % 3]
        height, width = (size, size) if size else random.integers(21, 34, 2).tolist()
        turn = np.exp(1j * random.uniform(0, 2 * np.pi) * turned) * random.uniform(0.8, 1) * 2 * min(height, width)
        points = [complex(*point) * turn + complex(2 * width, 2 * height) for point in OUTLINES[name]]
        image = Image.new("L", (4 * width, 4 * height), 230)
        ImageDraw.Draw(image).polygon([(point.real, point.imag) for point in points], fill=int(random.integers(20, 90)))
        images.append((np.asarray(image.reduce(4)) + random.integers(0, 4, (height, width))).astype(np.uint8))
        labels.append(name)
    return images, np.array(labels)


def blobs(count, seed=0, *, shape=None, radius=6):
    """Noisy images of bright discs, and 0/255 masks."""
    random, images, masks = np.random.default_rng(seed), [], []
    for _ in range(count):
        height, width = shape or random.integers(36, 49, 2).tolist()
        y, x = np.indices((height, width))
        mask = np.any(
            [np.hypot(y - random.uniform(4, height - 4), x - random.uniform(4, width - 4)) < radius for _ in range(3)],
            axis=0,
        )
        images.append((60 + 100 * mask + random.normal(0, 20, mask.shape)).clip(0, 255).astype(np.uint8))
        masks.append(mask.astype(np.uint8) * 255)
    return images, masks


def turns(image):
    """All eight quarter turns and flips of an array, as views with negative strides."""
    return [np.rot90(mirrored, k) for mirrored in (image, image[:, ::-1]) for k in range(4)]


def write_images(folder, images, labels=None):
    paths = []
    for index, image in enumerate(images):
        paths.append(Path(folder, "" if labels is None else labels[index], f"{index:03}.png"))
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(paths[-1])
    return paths


def python(*arguments, **options):
    return subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=300, check=False, **options
    )


def interrupt(monkeypatch, owner, name, *counts):
    """Make a function raise Ctrl-C once it has run so many times. Returns the list of its calls' arguments."""
    calls, original = [], getattr(owner, name)

    def counted(*arguments):
        result = original(*arguments)
        calls.append(arguments)
        if len(calls) in counts:
            raise KeyboardInterrupt
        return result

    monkeypatch.setattr(owner, name, counted)
    return calls


def touching(count, seed=0, *, shape=(80, 96), radius=8):
    """Images of discs, dim or bright, that often touch; and their label images."""
    random, (y, x), images, labels = np.random.default_rng(seed), np.indices(shape), [], []
    for _ in range(count):
        centres = []
        for centre in random.uniform(0, shape, (shape[0] * shape[1] // (4 * radius**2), 2)):
            if all(np.hypot(*(centre - other)) > 1.75 * radius for other in centres):
                centres.append(centre)
        nearest, distance = np.zeros(shape, np.uint16), np.full(shape, float(radius))
        for number, (down, across) in enumerate(centres, 1):
            own = np.hypot(y - down, x - across)
            nearest[own < distance], distance = number, np.minimum(own, distance)
        levels = random.choice([110, 200], len(centres) + 1)[nearest] * (nearest > 0)
        image = 20 + levels * (1 - 0.5 * (distance / radius) ** 2) + random.normal(0, 4, shape)
        images.append(image.clip(0, 255).astype(np.uint8))
        labels.append(nearest)
    return images, labels


def same_objects(first, second):
    """Whether two label images differ only in their numbers."""
    pairs = np.unique(np.stack([first.ravel(), second.ravel()]), axis=1)
    return ((first > 0) == (second > 0)).all() and pairs.shape[1] == len(np.unique(first)) == len(np.unique(second))
