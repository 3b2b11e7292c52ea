import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance
from samples import SHARED, needs_shared, shapes
from scipy import ndimage

import orbitpool as op
from orbitpool.data import duplicates, ring_spectra


def jpeg(image, quality=70):
    image.save(buffer := io.BytesIO(), "jpeg", quality=quality)
    return Image.open(buffer)


EDITS = [
    lambda image: image,
    jpeg,
    lambda image: image.resize((image.width * 3 // 4, image.height * 3 // 4)),
    lambda image: image.resize((64, 64)).convert("RGB"),
    lambda image: jpeg(image.transpose(Image.Transpose.TRANSVERSE)),
    lambda image: image.rotate(33, Image.Resampling.BILINEAR),
    lambda image: ImageEnhance.Brightness(image).enhance(0.8),
]


def textures(count, shape=(40, 40)):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(count, *shape)), (0, 1.5, 1.5))
    return [Image.fromarray((128 + 200 * plane).clip(0, 255).astype(np.uint8)) for plane in noise]


def originals(images, labels):
    finder = duplicates.DuplicateFinder()
    for image in images:
        finder.add(np.atleast_3d(np.asarray(image)))
    return finder.originals(np.asarray(labels))


@pytest.mark.parametrize("shape", [(40, 40), (36, 54)])
@pytest.mark.parametrize("leaf", [1024, 128])
def test_copies_and_only_copies_are_joined(shape, leaf, monkeypatch):
    monkeypatch.setattr(duplicates, "LEAF_SIZE", leaf)
    images = [edit(image) for image in textures(60, shape) for edit in EDITS]
    found = originals(images, np.arange(len(images)) // len(EDITS) % 2).reshape(60, -1)
    assert (found == found[:, :1]).all()
    assert len(set(found[:, 0])) == 60


def test_photographs_of_one_part_are_not_copies():
    part, random = np.asarray(textures(1)[0], float), np.random.default_rng(0)
    assert len(set(originals(part + random.normal(0, 4, (60, 40, 40)), np.arange(60) % 2))) == 60


def test_a_class_of_look_alikes_can_still_be_held_out():
    images, labels = shapes(60)
    assert np.bincount(originals(images, np.unique(labels, return_inverse=True)[1])).max() <= 13


def test_blank_and_missing_pixels_join_nothing():
    images = [np.asarray(image, np.float32).copy() for image in textures(8)]
    images[0][:5], images[1][:5], images[2][:], images[3][:] = np.nan, -3.4e38, 0, 7
    assert len(set(originals(images, np.arange(8) % 2))) == 8


def test_the_aligned_distance_is_that_of_the_best_turn():
    first, second = (np.asarray(image, np.float32) for image in textures(2, (32, 32)))

    def spectrum(pixels):
        return torch.view_as_complex(torch.from_numpy(ring_spectra.ring_spectra(pixels.copy())).float())

    turned = (ndimage.rotate(view, angle * 3.75, reshape=False) for view in (second, second.T) for angle in range(96))
    naive = min(np.linalg.norm((spectrum(first) - spectrum(view)).numpy().astype(complex)) for view in turned)
    assert ring_spectra.aligned_distances(spectrum(first), spectrum(second)) == pytest.approx(naive, abs=0.01)


def test_random_labels_on_re_saved_copies_give_an_estimate_near_chance():
    images, labels = [edit(image) for image in textures(60) for edit in EDITS[:3]], np.arange(180) // 3 % 4
    model = op.RegionPoolClassifier(32, max_iter=40, random_state=0).fit(images, labels)
    assert model.score(images, labels) > 0.9
    assert model.estimate_.accuracy < 0.6
    assert op.cross_validate(model, images, labels, folds=2).accuracy < 0.45


@needs_shared
@pytest.mark.parametrize("name", ["plankton", "eurosat", "mirabest", "kth-tips"])
def test_real_images(name):
    paths, labels, _ = op.read_dataset(SHARED / "classify" / name)
    images, labels = [Image.open(path).copy() for path in paths[::3]], np.unique(labels, return_inverse=True)[1][::3]
    assert len(set(originals(images, labels))) > 0.9 * len(images)
    copies = [EDITS[1 + index % 4](image) for index, image in enumerate(images)]
    found = originals(images + copies, np.tile(labels, 2)).reshape(2, -1)
    assert (found[0] == found[1]).mean() > 0.9


@pytest.mark.parametrize("shape", [(40, 40), (50, 72)])
@pytest.mark.parametrize("fill", [0, 128])
def test_copies_that_were_turned_on_a_larger_canvas(shape, fill):
    images = [
        image.rotate(angle, Image.Resampling.BILINEAR, expand=True, fillcolor=fill)
        for image in textures(40, shape)
        for angle in (0, 15, 45, 130)
    ]
    found = originals(images, np.arange(len(images)) // 4 % 2).reshape(40, -1)
    assert (found == found[:, :1]).all()
    assert len(set(found[:, 0])) == 40
