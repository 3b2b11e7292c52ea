import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from samples import blobs, shapes, turns, write_images
from scipy.special import softmax

import orbitpool as op
from orbitpool.nn.novelty import NEAREST
from orbitpool.targets.classes import Classes
from orbitpool.training.novelty import fit_outliers

BLANKS = [np.full((24, 30), level, np.uint8) for level in (0, 120, 231, 255)]
NOISE = list(np.random.default_rng(0).integers(256, size=(3, 24, 24), dtype=np.uint8))


@pytest.mark.parametrize("name", ["classifier", "patch_model"])
def test_strangers_are_unfamiliar_and_unsure_and_ordinary_images_are_not(name, files, request):
    model, strangers = op.load(getattr(files, name)), BLANKS + NOISE + blobs(3)[0]
    assert (model.novelty(strangers) > 1).all()
    assert model.predict_proba(strangers).max() < 0.9
    assert np.allclose(model.predict_proba(strangers).sum(1), 1)
    ordinary = shapes(200, 5, size=None)[0]
    assert (model.novelty(ordinary) > 1).mean() <= 0.05
    found = model.assess(ordinary)
    assert np.median(np.abs(found.activations - softmax(found.outputs, axis=1))) < 1e-9
    assert np.array_equal(model.novelty(strangers), request.getfixturevalue(name).novelty(strangers))
    for image in ordinary[0], NOISE[0], blobs(1)[0][0]:
        assert np.ptp(model.novelty(turns(image))) < 1e-4 * max(1, model.novelty([image])[0])


def test_blank_frames_are_familiar_only_as_a_class():
    images, labels = shapes(60)
    blanks = [np.full((24, 24), 230, np.uint8) + level % 4 for level in range(20)]
    model = op.TIPoolClassifier(backbone="compact", effort="quick", random_state=0)
    assert model.fit([*images, blanks[0]], [*labels, "bar"]).novelty(blanks[:1]) > 1
    assert (model.update(blanks, ["empty"] * 20).novelty(blanks) < 1).all()


def test_outlier_scores_are_those_of_a_plain_whitening_in_float64():
    labels = torch.arange(300) % 3
    features = 3 * torch.randn(3, 40)[labels] + torch.randn(300, 40) + 4 * torch.randn(300, 1) * torch.randn(40)
    fitted, new = fit_outliers(features, labels, 3), torch.cat([features[:50], 3 * torch.randn(50, 40)])
    part = {name: tensor.double() for name, tensor in fitted.state_dict().items()}
    whitening = torch.eye(40).double() - part["directions"] * part["damping"] @ part["directions"].T
    points = (new.double() - part["centre"]) / part["spread"] @ whitening
    angles = (1 - torch.cosine_similarity(points[:, None], part["means"], dim=2)).clamp(min=0.01).log()
    distances = (torch.cdist(points, part["means"]) / 40**0.5).clamp(min=0.1).log()
    distance = ((-NEAREST * distances).softmax(1) * (distances - part["allowances"][1])).sum(1)
    expected = torch.stack([(angles - part["allowances"][0]).amin(1), distance], dim=1)
    assert (fitted(new) - expected).abs().max() < 1e-3
    assert part["damping"][0] > 0.5 > part["damping"][1]  # Only the one direction of large variation is damped much.
    assert (expected[50:].mean(0) > expected[:50].mean(0) + 0.5).all()


def test_the_limit_on_confidence_keeps_the_order_and_never_jumps():
    target, novelty = Classes.learn([0, 1, 2]), torch.linspace(0, 5, 5001).double()
    found = target.answers(torch.tensor([[9.0, 1, 0]]).double().expand(5001, 3), novelty)
    assert found[0, 0] > 0.999
    assert found[novelty >= 1].max() < 0.9
    assert found.diff(dim=0).abs().max() < 1e-3
    assert (found.diff(dim=1) < 0).all()


def test_the_table_ends_with_the_two_columns_which_format_1_leaves_empty(files, command, tmp_path):
    write_images(tmp_path / "in", [shapes(1)[0][0], BLANKS[0]])
    old = Path(__file__).parents[1] / "fixtures" / "format-1-classifier.safetensors"
    for model, expected in (files.classifier, ["false", "true"]), (old, ["", ""]):
        assert command("predict", model, tmp_path / "in", "-o", tmp_path / "out.csv", "--force").code == 0
        header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
        assert header[-2:] == ["novelty", "unfamiliar"]
        assert [row[-1] for row in rows] == expected
        assert [row[-2] and str(float(row[-2]) > 1).lower() for row in rows] == expected
    assert np.isnan(op.load(old).novelty(BLANKS)).all()
