"""Images that belong to no class of a data set: blank frames, noise, and those of the other sets."""

import numpy as np
from PIL import Image

import orbitpool as op


def like(image, example):
    """An 8-bit image with the size and channels of the example."""
    picture = Image.fromarray(image.squeeze()).convert("RGB" if example.shape[2:] == (3,) else "L")
    return np.asarray(picture.resize(example.shape[1::-1]))


def strangers(images, own_folder, count=40, seed=0):
    """Lists of images by their kind, shaped like these. The other sets are those beside `own_folder`."""
    random = np.random.default_rng(seed)
    examples = [images[row].squeeze() for row in random.integers(len(images), size=count)]
    levels = np.linspace(0, 255, count)

    def noise(example, mean, deviation):
        return random.normal(mean, deviation, example.shape).round().clip(0, 255).astype(np.uint8)

    kinds = {
        "blank": [noise(example, level, 0) for example, level in zip(examples, levels, strict=True)],
        "blank with grain": [noise(example, level, 2) for example, level in zip(examples, levels, strict=True)],
        "uniform noise": [random.integers(256, size=example.shape, dtype=np.uint8) for example in examples],
        "matched noise": [noise(example, example.mean(), example.std()) for example in examples],
    }
    for folder in (other for other in sorted(own_folder.parent.iterdir()) if other.is_dir() and other != own_folder):
        paths = op.read_dataset(folder, split="train").images
        chosen = [op.read_image(paths[row]) for row in random.choice(len(paths), count, replace=False)]
        kinds[folder.name] = [like(image, example) for image, example in zip(chosen, examples, strict=True)]
    return kinds
