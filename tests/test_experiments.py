"""Each experiment's smoke schedule, on drawn images in the public sets' layouts."""

import importlib
from argparse import Namespace

import numpy as np
import pytest
import tifffile
import torch
from isbi_protocol import Patches
from public_sets import read_amat, rotated_mnist
from samples import blobs
from study import Study
from ti_recipe import trained


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("sets"), np.random.default_rng(0)
    for name, shape in {"mnist": (28, 28), "cifar10": (14, 14, 3), "cifar100": (14, 14, 3)}.items():
        labels = np.arange(70) % 2
        images = random.integers(60, size=(70, *shape), dtype=np.uint8)
        images[labels == 1, 4:-4, 4:-4] += 190
        parts = {"train": slice(56), "test": slice(56, None)}
        arrays = {f"{part}_images": images[rows] for part, rows in parts.items()}
        np.savez(folder / f"{name}.npz", **arrays, **{f"{part}_labels": labels[rows] for part, rows in parts.items()})
    for name, stack in zip(("volume", "labels"), blobs(8, shape=(64, 64), radius=14), strict=True):
        tifffile.imwrite(folder / f"train-{name}.tif", np.stack(stack))
    return folder


# The script, its data, the rows of its table, and its picture.
SCRIPTS = [
    ("ti_mnist_rot", "mnist.npz", 1, None),
    ("ti_half_rotated", "mnist.npz", 2, None),
    ("ti_isbi", "", 6, None),
    ("ti_canonical", "", 1, "canonical"),
    ("ti_set_size", "", 1, "set-size"),
    ("ti_pass_speed", "", 4, None),
    ("regions_sizes", "cifar10.npz", 6, "dictionary-sizes"),
    ("regions_cifar10", "cifar10.npz", 3, None),
    ("regions_penalties", "cifar10.npz", 4, None),
    ("regions_cifar100", "cifar100.npz", 2, None),
    ("regions_transfer", "cifar10.npz", 2, None),
    ("regions_pictures", "cifar10.npz", 0, "regions"),
    ("regions_convergence", "cifar10.npz", 2, None),
    ("record", "mnist.npz", 2, "record"),
]


@pytest.mark.parametrize(("script", "data", "rows", "picture"), SCRIPTS)
def test_the_smoke_schedule(folder, capsys, script, data, rows, picture):
    arguments = ["--schedule=smoke", f"--data={folder / data}", f"--out={folder / 'out'}"]
    if script in ("regions_transfer", "regions_pictures"):
        arguments.append(f"--data100={folder / 'cifar100.npz'}")
    importlib.import_module(script).main(arguments)
    table = [line for line in capsys.readouterr().out.splitlines() if line.startswith("|")][2:]
    assert len(table) == rows
    assert all(0 <= float(line.split("|")[-2]) <= 100 for line in table)
    assert picture is None or (folder / "out" / "smoke" / f"{picture}.png").stat().st_size > 1000


def test_a_patch_has_its_central_pixels_label():
    masks = np.stack(blobs(20, shape=(64, 64), radius=14)[1])
    patches, labels = Patches(masks, masks // 255).balanced(10)
    assert patches.shape == (10, 1, 46, 46)
    assert torch.equal((patches[:, 0, 23, 23] > 0).long(), labels)


def test_regenerated_parts_share_no_digit(folder):
    parts = rotated_mnist(Namespace(data=folder / "mnist.npz", schedule="short", out=None))
    assert [len(labels) for _, labels in parts] == [12, 50, 8]
    assert all(np.array_equal(images[:, 14, 14] > 128, labels == 1) for images, labels in parts)


def test_amat_digits_are_upright(tmp_path):
    digit = np.zeros((28, 28))
    digit[3, 20] = 1
    np.savetxt(tmp_path / "digits.amat", [[*digit.T.ravel(), 7]])
    images, labels = read_amat(tmp_path / "digits.amat")
    assert np.array_equal(images[0], digit * 255)
    assert labels.tolist() == [7]


def test_training_goes_on_from_its_checkpoint(tmp_path):
    study, drawn = Study(Namespace(out=tmp_path, schedule="smoke", device="cpu", bfloat16=False), np.zeros(1)), []

    def weights(name, steps):
        def draw(step):
            drawn.append(step)
            return torch.randn(4, 3), torch.randint(2, (4,))

        return trained(study, name, lambda: torch.nn.Linear(3, 2), draw, steps).weight

    early, resumed = weights("broken", 2), weights("broken", 5)
    assert drawn == [0, 1, 2, 3, 4]
    assert torch.equal(resumed, weights("unbroken", 5))
    assert not torch.equal(early, resumed)
