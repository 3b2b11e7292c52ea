"""Rotated MNIST, regenerated: the original files are 62,000 digits, each at a uniform angle."""

import argparse

import numpy as np
from PIL import Image
from timing import plain_epoch, timed

import orbitpool as op


def rotate_each(images, angles):
    turned = (Image.fromarray(image).rotate(angle, Image.BILINEAR) for image, angle in zip(images, angles, strict=True))
    return np.stack([np.asarray(image) for image in turned])


def regenerate(path):
    """(images, labels) of 12,000 training, 50,000 test and the 8,000 remaining digits, which are for tuning."""
    with np.load(path) as mnist:
        images = np.concatenate([mnist["train_images"], mnist["test_images"]])
        labels = np.concatenate([mnist["train_labels"], mnist["test_labels"]])
    random = np.random.default_rng(0)
    order = random.permutation(len(images))
    images, labels = rotate_each(images[order], random.uniform(0, 360, len(images))), labels[order]
    return list(zip(np.split(images, [12_000, 62_000]), np.split(labels, [12_000, 62_000]), strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist", help="an .npz with train_images, train_labels, test_images and test_labels")
    parser.add_argument("--efforts", nargs="+", default=["quick", "standard"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tuning", action="store_true", help="score on the tuning digits, not the test digits")
    args = parser.parse_args()
    training, test, tuning = regenerate(args.mnist)
    unit = plain_epoch() if args.device == "cpu" else None
    for effort in args.efforts:
        model = op.TIPoolClassifier(
            op.rotations(24), backbone="compact", effort=effort, device=args.device, random_state=0
        )
        _, seconds = timed(model.fit, *training)
        epochs = f" ({seconds / unit:.3f} plain epochs of {unit:.0f} s)" if unit else ""
        print(f"{effort}: {1 - model.score(*(tuning if args.tuning else test)):.2%} error in {seconds:.0f} s{epochs}")
