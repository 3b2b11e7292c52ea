"""Train Cellpose 3 or StarDist from scratch, or time it and write its label images for `objects.py --score`.

Each needs an environment of its own, with scikit-image: `cellpose<4`, or `stardist` and `tensorflow-cpu`. So this
script imports nothing of orbitpool. Both get the settings of their makers' instructions for training.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from skimage import io, measure


def read(folder, split, count=None, seed=0):
    """Images, label images and names. A few images are the same ones that `objects.py` draws."""
    paths = sorted((folder / split / "images").iterdir())
    paths = [paths[row] for row in np.sort(np.random.default_rng(seed).permutation(len(paths))[:count])]
    masks = [io.imread(folder / split / "masks" / path.name) for path in paths]
    numbered = [np.searchsorted(np.union1d(0, mask), mask).astype(np.int32) for mask in masks]
    return [io.imread(path) for path in paths], numbered, [path.stem for path in paths]


class Cellpose:
    """Its schedule needs the number of epochs beforehand, so a short trial finds how many fit in the time."""

    def __init__(self, folder):
        self.folder = folder

    @staticmethod
    def options(image):
        return {"channels": [0, 0]} if image.ndim == 2 else {"channels": None, "channel_axis": 2}

    def build(self, image, weights=False):
        from cellpose import models

        return models.CellposeModel(gpu=True, pretrained_model=weights, nchan=2 if image.ndim == 2 else 3)

    def train(self, images, masks, epochs):
        from cellpose import train

        self.folder.mkdir(parents=True, exist_ok=True)
        start, network = time.perf_counter(), self.build(images[0]).net
        each_epoch = {"nimg_per_epoch": max(8, len(images)), "n_epochs": epochs, "min_train_masks": 1}
        saving = {"save_path": self.folder, "model_name": "weights", "save_every": 10**6}
        # Told of a channel axis, its training keeps two channels. Given them first and untold, it keeps all.
        planes = [image if image.ndim == 2 else np.moveaxis(image, 2, 0) for image in images]
        channels = self.options(images[0])["channels"]
        train.train_seg(network, planes, list(masks), channels=channels, **each_epoch, **saving)
        return time.perf_counter() - start

    def fit(self, images, masks, seconds, epochs):
        if epochs is None:
            _, short, long = (self.train(images, masks, count) for count in (1, 1, 4))
            epochs = round(seconds / ((long - short) / 3))
            print(f"{epochs} epochs fit in the time", flush=True)
        self.train(images, masks, epochs)

    def predictor(self, example):
        # The file must exist, or Cellpose would take its pretrained model instead.
        model = self.build(example, str((self.folder / "models" / "weights").resolve(strict=True)))
        return lambda image: model.eval(image, diameter=model.diam_labels, **self.options(image))[0]


class StarDist:
    """It trains until it has had the processor time of two busy cores, so other work can't take from it."""

    def __init__(self, folder):
        self.place = {"name": folder.name, "basedir": folder.parent}

    @staticmethod
    def normalised(image):
        from csbdeep.utils import normalize

        return normalize(image, 1, 99.8, axis=(0, 1))

    @staticmethod
    def augmented(image, mask, random=np.random.default_rng(0)):  # noqa: B008
        turns, step = random.integers(4), random.choice([1, -1])
        image, mask = (np.rot90(part, turns)[::step] for part in (image, mask))
        image = image * random.uniform(0.6, 2) + random.uniform(-0.2, 0.2)
        return image + random.normal(0, 0.02 * random.random(), image.shape), mask

    def fit(self, images, masks, seconds, epochs):
        import keras
        from stardist import fill_label_holes
        from stardist.models import Config2D, StarDist2D

        def stop_in_time(batch, logs):
            model.keras_model.stop_training = time.process_time() - start > 2 * seconds

        images, masks = [self.normalised(image) for image in images], [fill_label_holes(mask) for mask in masks]
        order = np.random.default_rng(0).permutation(len(images))
        held, kept = (
            ([images[row] for row in rows], [masks[row] for row in rows])
            for rows in np.split(order, [max(1, round(0.15 * len(order)))])
        )
        # Its usual field of view is 93 pixels, and must exceed the objects. The makers' remedy is a coarser grid.
        length = np.median([max(found.image.shape) for mask in masks for found in measure.regionprops(mask)])
        side = min(256, min(min(mask.shape) for mask in masks) // 32 * 32)
        config = Config2D(
            grid=(4, 4) if length > 70 else (2, 2),
            n_channel_in=np.atleast_3d(images[0]).shape[2],
            train_patch_size=(side, side),
            train_tensorboard=False,
        )
        model, start = StarDist2D(config, **self.place), time.process_time()
        model.prepare_for_training()
        model.callbacks.append(keras.callbacks.LambdaCallback(on_train_batch_end=stop_in_time))
        model.train(*kept, validation_data=held, augmenter=self.augmented, epochs=epochs or 1000)
        model.optimize_thresholds(*held)

    def predictor(self, example):
        from stardist.models import StarDist2D

        model = StarDist2D(None, **self.place)
        return lambda image: model.predict_instances(self.normalised(image))[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["train", "predict"])
    parser.add_argument("peer", choices=["cellpose", "stardist"])
    parser.add_argument("set", type=Path, help="a folder with train/ and test/, each of images/ and masks/")
    parser.add_argument("model", type=Path, help="a folder for the model, and for its label images")
    parser.add_argument("--images", type=int, help="how many to train on; all by default")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--epochs", type=int, help="on a GPU: as many as two cores do in the time")
    options = parser.parse_args()
    peer = {"cellpose": Cellpose, "stardist": StarDist}[options.peer](options.model)
    if options.job == "train":
        peer.fit(*read(options.set, "train", options.images)[:2], 60 * options.minutes, options.epochs)
    else:
        images, _, names = read(options.set, "test")
        predict = peer.predictor(images[0])
        for image in {image.shape: image for image in images}.values():  # Each new shape is slow at first.
            predict(image)
        start = time.perf_counter()
        found = [predict(image) for image in images]
        print(json.dumps({"megapixels/s": sum(labels.size for labels in found) / 1e6 / (time.perf_counter() - start)}))
        (options.model / "labels").mkdir(exist_ok=True)
        for name, labels in zip(names, found, strict=True):
            io.imsave(options.model / "labels" / f"{name}.png", labels.astype(np.uint16), check_contrast=False)
