"""MNIST, CIFAR and ISBI 2012 as the papers use them. A part of a set is a pair: images and labels."""

import numpy as np
import torchvision
from PIL import Image

import orbitpool as op

SMOKE = 120  # Images of each part in a smoke run.
ROTATED_DATA = "MNIST as an .npz, or a folder with the two original mnist-rot .amat files"
ISBI_DATA = "a folder with train-volume.tif and train-labels.tif"


def _parts(name, path, downloads):
    if path:
        return [tuple(map(np.asarray, op.read_dataset(path, split=split)[:2])) for split in ("train", "test")]
    found = (getattr(torchvision.datasets, name)(downloads, train=train, download=True) for train in (True, False))
    return [(np.asarray(part.data), np.asarray(part.targets)) for part in found]


def _scheduled(parts, args):
    count = SMOKE if args.schedule == "smoke" else None
    return [(images[:count], labels[:count]) for images, labels in parts]


def cifar(classes, path, args):
    return _scheduled(_parts(f"CIFAR{classes}", path, args.out), args)


def _turned(images, angles):
    pairs = zip(images, angles, strict=True)
    return np.stack([np.asarray(Image.fromarray(image).rotate(angle, Image.BILINEAR)) for image, angle in pairs])


def read_amat(path):
    """Each line is a transposed digit's 784 values, from 0 to 1, and its label."""
    rows = np.loadtxt(path, np.float32, ndmin=2)
    return (rows[:, :-1].reshape(-1, 28, 28).transpose(0, 2, 1) * 255).round().astype(np.uint8), rows[:, -1].astype(int)


def rotated_mnist(args):
    """Training, test and tuning digits, each at a uniform angle.

    Regenerated, they are 12,000, 50,000 and the 8,000 others of MNIST. The original files have no tuning digits.
    """
    if args.data and args.data.is_dir():
        stem = "mnist_all_rotation_normalized_float"
        return _scheduled([read_amat(args.data / f"{stem}_{part}.amat") for part in ("train_valid", "test")], args)
    images, labels = map(np.concatenate, zip(*_parts("MNIST", args.data, args.out), strict=True))
    random, cuts = np.random.default_rng(0), [len(images) * 12 // 70, len(images) * 62 // 70]
    order = random.permutation(len(images))
    images = _turned(images[order], random.uniform(0, 360, len(images)))
    return _scheduled(zip(np.split(images, cuts), np.split(labels[order], cuts), strict=True), args)


def half_rotated_mnist(args):
    random, parts = np.random.default_rng(0), _scheduled(_parts("MNIST", args.data, args.out), args)
    return [(_turned(images, random.uniform(-90, 90, len(images))), labels) for images, labels in parts]


def isbi(folder):
    """Halved sections, the last five for the test. 0 is membrane; a pixel that is half membrane counts as cell."""
    if folder is None:
        raise SystemExit(f"Give --data: {ISBI_DATA}.")
    stacks = (op.read_image(folder / f"train-{name}.tif", channel_axis="none") for name in ("volume", "labels"))
    images, labels = (stack.reshape(len(stack), -1, 2, stack.shape[2] // 2, 2).mean((2, 4)) for stack in stacks)
    images, labels = images.round().astype(np.uint8), (labels >= 127.5).astype(np.uint8)
    return (images[:-5], labels[:-5]), (images[-5:], labels[-5:])
