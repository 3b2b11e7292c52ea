import numpy as np
import pytest
import torch
from samples import same_objects, touching, turns
from scipy import ndimage
from sklearn.base import clone

import orbitpool as op
from orbitpool.data.augmentation import Augmenter, Jitter
from orbitpool.data.held_out_objects import hold_out
from orbitpool.io.images.sources import Images
from orbitpool.kernels.flows import path_ends
from orbitpool.nn.dense import DenseAverage
from orbitpool.targets.object_maps import WEIGHT, object_maps
from orbitpool.targets.object_matching import Matching, object_scores
from orbitpool.targets.object_sizes import ObjectSizes
from orbitpool.targets.objects import Objects
from orbitpool.training.dense.crops import Crops


def test_touching_objects_come_apart(object_model):
    images, labels = touching(4, 1)
    blobs = object_scores([Matching.of(true.astype(int), ndimage.label(true)[0]) for true in labels])
    assert object_model.score(images, labels) > 0.85 > 0.6 > blobs["ap50"]


def test_objects_turn_with_the_image_and_tiles_equal_the_whole(object_model, tmp_path):
    (image,), _ = touching(1, 2, shape=(117, 250))
    noisy = np.random.default_rng(0).normal(image, 18).clip(0, 255).astype(np.uint8)  # Many objects are in doubt.
    for given in noisy, np.minimum(noisy, noisy[::-1]):
        found = object_model.predict(turns(given))
        assert found[0].max() > 10
        assert all(map(same_objects, found, turns(found[0])))
    object_model.save(tmp_path / "model")
    tiled = op.load(tmp_path / "model").set_params(tile_size=48)
    assert (tiled.predict([image])[0] == object_model.predict([image])[0]).all()
    assert op.invariance_error(object_model, [image]) < 1e-4
    assert not object_model.predict([np.full((1, 30), 20, np.uint8)])[0].any()


def test_paths_agree_with_a_plain_version_in_floats():
    y, x = np.indices((30, 40), float)
    vectors, points = np.stack([np.tanh((25 - x) / 3), np.tanh((8 - y) / 3)], -1) * 0.8, np.stack([y, x]).reshape(2, -1)
    for _ in range(12):
        points = points + [ndimage.map_coordinates(vectors[..., k], points, order=1) for k in (1, 0)]
    ends = path_ends(vectors, np.arange(y.size), np.zeros(y.shape, bool), 12)
    assert np.abs(np.divmod(ends, 40) - points).max() < 0.7


class Slope(torch.nn.Module):
    def forward(self, images):
        return torch.cat([images, *torch.gradient(images, dim=(3, 2))], dim=1)


def test_directions_are_turned_back_under_any_member():
    image = torch.from_numpy(
        ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 200, (1, 1, 48, 56)), 5)
    ).float()
    found, expected = DenseAverage(Slope(), op.rotations(6) * op.flips())(image), Slope()(image)
    assert (found - expected)[:, 1:, 4:-4, 4:-4].abs().max() < 0.05 * expected[:, 1:].abs().max()


def test_directions_in_training_crops_still_lead_inward():
    labels = touching(1, shape=(40, 50))[1][0].astype(int)
    target, maps = Objects.of(ObjectSizes.of([labels])), torch.from_numpy(object_maps(labels, 200))
    augmenter = Augmenter(op.rotations(4) * op.flips(), Jitter(zoom=0.2), "reflect", torch.device("cpu"))
    crops = Crops([maps[:1]], [maps], target).draw(16, 64, augmenter, balance=0.5)[1]
    slope, inside = Slope()(crops[:, 2:3])[:, 1:], crops[:, 1] > 0.99
    assert torch.cosine_similarity(slope, crops[:, 3:], dim=1)[inside].mean() > 0.85


def test_true_maps_decode_into_curved_cut_and_huge_objects():
    y, x = np.indices((200, 260))
    labels = ((np.abs(np.hypot(y - 50, x - 50) - 35) < 5) & (x < 70)).astype(int)
    labels[(np.abs(np.hypot(y - 50, x - 50) - 25) < 5) & (x < 70)] = 2
    labels[np.hypot(y - 120, x - 190) < 75], labels[190:, :90] = 3, 4
    decoding = Objects.of(ObjectSizes.of([labels])).decoding.model_copy(update={"least_area": 0, "reach": 2})
    assert same_objects(decoding(np.moveaxis(object_maps(labels, 500)[1:], 0, -1)), labels)
    assert ObjectSizes.of([labels * (labels == 3)]).scale == pytest.approx(44 / 150, 0.01)


def test_mistakes_are_told_apart():
    true = np.repeat([[1, 2, 3, 4, 5, 5, 5, 6, 0, -1, -1]], 4, axis=1)
    predicted = np.repeat([[1, 2, 2, 2, 3, 4, 5, 0, 6, 7, 7]], 4, axis=1)
    scores = object_scores([Matching.of(true, predicted)])
    assert [scores[kind] for kind in ("merged", "split", "missed", "invented", "predicted")] == [3, 1, 1, 1, 6]
    assert (scores["ap50"], scores["f1"]) == pytest.approx((1 / 11, 2 / 12))
    halves = object_scores([Matching.of(np.array([[1, 1]]), np.array([[1, 2]]))])
    assert (halves["ap50"], halves["ap"]) == pytest.approx((0.5, 0.1))


def test_label_images_as_users_keep_them():
    (image,), (labels,) = touching(1)
    colours = np.random.default_rng(0).integers(1, 255, (labels.max() + 1, 3), dtype=np.uint8)

    def read(mask, **settings):
        return next(op.TIPoolInstanceSegmenter(**settings).true_objects(Images([image]), [mask], fitting=True))[0]

    on_black, on_white = (np.where(labels[..., None] > 0, colours[labels], np.uint8(level)) for level in (0, 255))
    for mask in labels * 1000.0, labels.astype(np.uint32) << 24, on_black, on_white:
        assert same_objects(read(mask), labels)
    assert same_objects(read(labels > 0), ndimage.label(labels, np.ones((3, 3)))[0])
    assert ((read(labels, unlabelled=0) < 0) == (labels == 0)).all()
    with pytest.raises(op.InputError, match="JPEG"):
        read(ndimage.gaussian_filter(labels * 900.0, 2).round())


@pytest.mark.parametrize("count", [2, 12])
def test_held_out_objects_are_whole_and_hidden(count):
    planes = [plane.astype(int) for plane in touching(count, shape=(90, 120))[1]]
    parts = hold_out(planes, np.arange(count), 0)
    assert len(parts) == 2
    for index, (hidden, labels) in parts.items():
        assert (np.isin(planes[index], labels[labels > 0]) == (hidden & (planes[index] > 0))).all()


def test_unlabelled_pixels_have_no_weight():
    labels = touching(1)[1][0].astype(int)
    labels[:, 40:] = -1
    assert not object_maps(labels, 200)[WEIGHT, :, 40:].any()


def test_it_learns_where_only_some_objects_are_labelled(object_model):
    images, labels = touching(3)
    model = clone(object_model).set_params(unlabelled=0).fit(images, [plane * (plane % 2) for plane in labels])
    assert model.score(*touching(4, 1)) > 0.8
    assert model.score(images, [plane * (plane % 2) for plane in labels]) < 0.7  # The others count as invented.
    with pytest.raises(op.InputError, match="no object"):
        model.fit(images, [0 * plane for plane in labels])
