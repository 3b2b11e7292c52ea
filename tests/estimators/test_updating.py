import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from samples import shapes
from sklearn.metrics import roc_auc_score
from torch import nn

import orbitpool as op
from orbitpool.backbones import auto
from orbitpool.estimators import updating
from orbitpool.targets.classes import Classes
from orbitpool.training.image.unlabelled import Neighbourhood

IMAGES, LABELS = shapes(60)
IMAGES, WEDGES, TEST = np.array(IMAGES), LABELS == "wedge", shapes(90, 1)


@pytest.fixture(scope="module")
def _two_classes():
    model = op.TIPoolClassifier(backbone="compact", effort="quick", random_state=0)
    return model.fit(IMAGES[~WEDGES], LABELS[~WEDGES])


@pytest.fixture
def model(_two_classes):
    return copy.deepcopy(_two_classes)


def test_a_new_class_alone_or_with_all_the_old_images_gives_the_same_model(model, tmp_path):
    assert roc_auc_score(TEST[1] == "wedge", model.novelty(TEST[0])) > 0.9
    model.save(tmp_path / "model")
    features = model.transform(IMAGES[:2])
    model.update(IMAGES[WEDGES], LABELS[WEDGES]).save(tmp_path / "updated")
    alone, with_all = op.load(tmp_path / "updated"), op.load(tmp_path / "model").update(IMAGES, LABELS)
    assert alone.target_.counts == with_all.target_.counts == [20, 20, 20]
    assert alone.fitted_.provenance.images == 60
    assert alone.score(*TEST) > 0.95
    assert np.abs(alone.predict_proba(TEST[0]) - with_all.predict_proba(TEST[0])).mean() < 0.01
    assert (alone.novelty(TEST[0]) > 1).mean() < 0.1
    assert alone.estimate_.recall["wedge"] > 0.9
    assert np.array_equal(alone.transform(IMAGES[:2]), features)
    assert op.invariance_error(alone, TEST[0][:4], alone.transforms_) < 1e-4


def test_known_images_take_their_new_labels_even_turned_and_an_empty_class_goes(model):
    bars = np.rot90(IMAGES[LABELS == "bar"], axes=(1, 2))
    model.require_recall({"bar": 0.9, "corner": 0.9})
    model.update(bars, ["stick"] * 20)
    assert (model.classes_.tolist(), model.target_.counts) == (["corner", "stick"], [20, 20])
    assert set(model.predict(TEST[0][::3])) == {"stick"}
    assert [rule.name for rule in model.target_.thresholds] == ["corner"]


def test_one_image_is_enough_for_a_class(model):
    assert model.update(IMAGES[2:3], ["wedge"]).predict(IMAGES[2:3]) == "wedge"


def test_images_of_a_group_that_the_trunk_has_seen_are_never_held_out(model):
    images, labels = shapes(12, 7)
    known, fresh = (
        copy.deepcopy(model).update([*images, IMAGES[0]], [*labels, "bar"], groups=groups)
        for groups in ([0] * 13, range(13))
    )
    assert known.estimate_.images == model.estimate_.images == fresh.estimate_.images - 12


@pytest.mark.parametrize(("count", "fits"), [(2, 2), (8, 3)])
def test_a_few_new_images_are_scored_by_one_further_fit(model, count, fits):
    images, labels = shapes(12, 7)
    rows, before, reports = np.flatnonzero(labels != "wedge")[:count], model.estimate_.images, []
    with op.reporting(reports.append):
        model.update([images[row] for row in rows], labels[rows])
    assert {report.total for report in reports if report.task == "Fitting the heads"} == {fits}
    assert model.estimate_.images == before + count


def test_a_refused_or_cancelled_update_changes_nothing(model, patch_model, monkeypatch):
    def cancel(progress):
        if progress.task == "Fitting the heads":
            raise op.Cancelled

    digest = model.digest()
    with pytest.raises(op.Cancelled), op.reporting(cancel):
        model.update(IMAGES, LABELS)
    with pytest.raises(op.InputError, match="only one class"):
        model.update(IMAGES[~WEDGES], ["same"] * 40)
    with pytest.raises(op.InputError, match="3 images but 2 labels"):
        model.update(IMAGES[:3], LABELS[:2])
    assert model.digest() == digest
    model.fitted_.provenance.images = 5000
    monkeypatch.setattr(updating, "REMEMBERED_IMAGES", 40)
    with pytest.raises(op.InputError, match="remembers only 40"):
        model.update(IMAGES[:3], LABELS[:3])
    with pytest.raises(op.InputError, match="format 1"):
        op.load(Path(__file__).parents[1] / "fixtures" / "format-1-classifier.safetensors").update(IMAGES, LABELS)
    with pytest.raises(op.InputError, match="unlabelled"):
        op.TIPoolClassifier(backbone="patches").fit(IMAGES, LABELS, unlabelled=IMAGES)


def clouds(counts, seed):
    """Images whose pixels are their features: one noisy cloud for each class."""
    labels, centres = np.repeat(range(len(counts)), counts), np.random.default_rng(0).normal(0, 0.4, (len(counts), 144))
    return np.random.default_rng(seed).normal(centres[labels]).reshape(-1, 12, 12).astype(np.float32), labels


def errors(pool):
    model = op.TIPoolClassifier(op.rotations(1), backbone=nn.Flatten(), finetune=False, image_size=12, random_state=0)
    return sum(
        1 - model.fit(*clouds([4] * 4, seed), unlabelled=pool).score(*clouds([200] * 4, 9)) for seed in (1, 2, 3)
    )


def test_unlabelled_images_help_and_a_bad_pool_does_no_harm():
    alone = errors(None)
    assert errors(clouds([100] * 4, 8)[0]) < 0.5 * alone
    junk = np.zeros((60, 12, 12), np.float32) + np.arange(60, dtype=np.float32)[:, None, None] / 30
    assert errors(np.concatenate([clouds([300, 60, 5, 0, 40], 8)[0], junk])) < alone + 0.015


def test_the_smoothed_kernel_is_that_of_a_head_penalised_for_neighbours_differences(model):
    examples = model.memory_.examples("labelled")
    found = Neighbourhood(examples[:10], examples[10:], np.ones(1))
    features = examples.by_trunk[0][:, 0].double()
    spread = features.std(0, correction=0)
    spread = (spread + 0.05 * spread.median() + 1e-6) * features.shape[1] ** 0.5
    points, differences = (features - features.mean(0)) / spread, found.differences[0].double() / spread
    expected = points @ torch.linalg.solve(torch.eye(len(spread)) + differences.T @ differences, points.T)
    assert (found.kernels[0] - expected).abs().max() < 1e-3
    assert (points @ points.T - expected).abs().max() > 0.1


@pytest.mark.usefixtures("untrained")
@pytest.mark.parametrize("clustered", [False, True])
def test_unlabelled_images_change_nothing_unless_similar_images_share_a_class(clustered, monkeypatch, recwarn):
    monkeypatch.setattr(Classes, "reliability", lambda *_: 0.9 if clustered else 0.1)
    monkeypatch.setitem(auto.STEPS, "quick", {name: [5] * 4 for name in auto.STEPS["quick"]})
    model = op.TIPoolClassifier(op.flips(), effort="quick", image_size=32, random_state=0)
    data, others = shapes(15, size=16), shapes(12, 1, size=16)[0]
    alone, helped = (model.fit(*data, unlabelled=pool).assess(others).outputs for pool in (None, others))
    assert (np.abs(helped - alone).max() < 0.02 * np.abs(alone).max()) != clustered
    assert any("were not learned from" in str(warning.message) for warning in recwarn) != clustered
