import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import Ridge

import orbitpool as op
from orbitpool.data import splits
from orbitpool.data.augmentation import Augmenter, Jitter
from orbitpool.targets.class_heads import balanced_ridge, calibrating_gains
from orbitpool.targets.classes import Classes
from orbitpool.targets.estimates import wilson_interval
from orbitpool.targets.linear_heads import RIDGE, HeadData, ridge, weighing
from orbitpool.training.muon import orthogonalised


def test_muons_updates_equal_newton_schulz_on_each_whole_matrix():
    matrices = [torch.randn(12, 50), torch.randn(30, 7), torch.randn(40, 12) * 1e-4, torch.zeros(7, 7)]
    for matrix, found in zip(matrices, orthogonalised(matrices), strict=True):
        expected = matrix.double() / (matrix.norm() + 1e-12)
        for _ in range(5):
            gram = expected @ expected.T
            expected = 3.4445 * expected + (2.0315 * gram @ gram - 4.7750 * gram) @ expected
        assert torch.allclose(found.double(), expected, atol=1e-3)


@pytest.mark.parametrize("count", [12, 90])
def test_ridge_in_both_its_forms(count, monkeypatch):
    monkeypatch.setattr("orbitpool.targets.linear_heads.GRAM_ROWS", 7)
    features, labels = torch.randn(count, 30), torch.arange(count) % 3
    features /= features.std(0, correction=0)
    expected = Ridge(RIDGE * 30 * 1.05**2).fit(features, np.eye(3)[labels])
    weight, bias = balanced_ridge(HeadData(features, labels, torch.ones(count), None, False), 3)
    assert np.allclose(features @ weight.T + bias, expected.predict(features), atol=1e-4)


@pytest.mark.parametrize("count", [8, 60])
def test_ridge_with_nuisance_rows_and_its_left_out_answers(count):
    features, wanted, nuisance = torch.randn(count, 30), torch.randn(count, 2), torch.randn(2 * count, 30)
    features = (features - features.mean(0)) / features.std(0, correction=0)

    def naive(kept):
        """Least squares in float64, with a last column for the bias and rows for each penalty."""
        penalties = torch.cat([nuisance / 2**0.5, torch.eye(30) * (RIDGE * 30 / 2) ** 0.5 * 1.05])
        rows = torch.cat([F.pad(features[kept], (0, 1), value=1), F.pad(penalties, (0, 1))]).double()
        solution = torch.linalg.lstsq(rows, F.pad(wanted[kept], (0, 0, 0, len(penalties))).double()).solution
        return (features.double() @ solution[:-1] + solution[-1]).float()

    fit, everything = ridge(features, wanted, nuisance=weighing(nuisance, count)), torch.arange(count)
    assert torch.allclose(features @ fit.weight.T + fit.bias, naive(everything), atol=1e-4)
    assert torch.allclose(fit.left_out()[3], naive(everything != 3)[3], atol=1e-3)


def test_features_are_as_reliable_as_they_predict_images_left_out():
    labels = torch.arange(30) % 3
    target, noise = Classes.learn(labels.numpy()), torch.randn(30, 200)
    assert target.reliability(noise, labels) < 0.1
    assert target.reliability(noise + torch.randn(3, 200)[labels], labels) > 0.9


def test_the_blend_finds_the_true_gain_and_ignores_noise():
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(4000, 3))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    useful, useless = calibrating_gains(np.stack([logits / 5, random.normal(size=logits.shape)]), labels, 9)
    assert useful == pytest.approx(5, rel=0.1)
    assert useless < 0.2


def test_the_hold_out_keeps_groups_whole_and_every_class_in_training():
    labels, groups = np.arange(122) % 2, np.arange(122) // 40
    labels[-2:] = 2
    held = splits.hold_out(labels, splits.merge_groups(groups), np.random.default_rng(0))
    assert held.sum() == 40
    assert not set(groups[held]) & set(groups[~held])
    assert set(labels[~held]) == {0, 1, 2}
    assert splits.merge_groups(np.array([0, 0, 1, 2]), np.array(["a", "b", "b", "c"])).tolist() == [0, 0, 0, 1]
    assert wilson_interval(0.8, 10) == pytest.approx((0.490, 0.943), abs=1e-3)


def test_augmentation_draws_the_members_of_the_set():
    phi, image = op.rotations(2, max_angle=30) * op.flips() * op.scales(1.2), torch.rand(1, 1, 10, 10)
    drawn = Augmenter(phi, Jitter(focus=0), "reflect", image.device)(image.expand(40, -1, -1, -1))
    closest = torch.cdist(drawn.flatten(1).double(), torch.cat(phi(image, fill="reflect")).flatten(1).double()).min(1)
    assert closest.values.max() < 1e-4
    assert set(closest.indices.tolist()) == {0, 1, 2, 3}


def test_ridge_keeps_a_small_class_among_many_features():
    directions = torch.randn(2, 1000) * 0.2

    def draw(labels):
        return directions[labels] + torch.randn(len(labels), 1000), labels

    weight, bias = balanced_ridge(HeadData(*draw((torch.arange(105) < 5).long()), torch.ones(105), None, False), 2)
    features, labels = draw(torch.arange(400) % 2)
    right = (features @ weight.T + bias).argmax(1) == labels
    assert min(right[::2].float().mean(), right[1::2].float().mean()) > 0.75
