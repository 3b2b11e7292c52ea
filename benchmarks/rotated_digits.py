"""Rotated MNIST, regenerated: the original files are 62,000 digits, each at a uniform angle."""

import numpy as np
from PIL import Image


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
