"""Figures say what they leave out, and what they should be compared with."""

import json
import shutil

import numpy as np
import pytest
from samples import blobs, shapes, write_images
from scipy.stats import binomtest
from seeded_models import FIXTURES

import orbitpool as op
from orbitpool.targets.estimates import AccuracyEstimate


def test_baseline_recall_and_interval():
    true, right = np.array([0] * 8 + [2] * 2), np.array([True] * 7 + [False, False, True])
    estimate = AccuracyEstimate.of(true, right, np.arange(10), ["a", "b", "c"])
    assert (estimate.accuracy, estimate.baseline, estimate.recall) == (0.8, 0.8, {"a": 0.875, "b": None, "c": 0.5})
    assert (estimate.low, estimate.high) == pytest.approx(binomtest(8, 10).proportion_ci(method="wilson"), abs=1e-4)
    assert str(estimate).endswith("10 images), not counting 'b'")


def test_the_interval_covers_the_truth_when_images_fail_by_patient():
    random, groups, covered = np.random.default_rng(0), np.arange(200) // 20, []
    for _ in range(300):
        right = random.random(200) < random.beta(2, 0.5, 10)[groups]
        estimates = (AccuracyEstimate.of(groups * 0, right, given, ["a"]) for given in (groups, np.arange(200)))
        covered.append([estimate.low <= 0.8 <= estimate.high for estimate in estimates])
    by_patient, by_image = np.mean(covered, 0)
    assert by_patient > 0.88
    assert by_image < 0.7


def test_a_class_in_one_group_is_named(command, tmp_path):
    images, labels = shapes(30, size=16)
    groups = ["only" if label == "wedge" else index for index, label in enumerate(labels)]
    rows = zip(write_images(tmp_path, images), labels, groups, strict=True)
    (tmp_path / "t.csv").write_text("file,label,group\n" + "".join(f"{p.name},{c},{g}\n" for p, c, g in rows))
    options = "--backbone", "patches", "--codes", 8, "--folds", 2
    result = command("train", tmp_path / "t.csv", "-o", tmp_path / "model", *options)
    assert "not counting 'wedge'" in result.out
    assert "Majority baseline: 33.3%" in result.out
    assert "'wedge' lie in one group" in result.err
    assert op.load(tmp_path / "model").estimate_.left_out == ["wedge"]


def test_evaluation_recognises_training_images(command, files, segmenter, tmp_path):
    shutil.copytree(files.shapes, tmp_path / "mixed")
    scores = json.loads(command("evaluate", files.classifier, tmp_path / "mixed", "--json").out)
    assert (scores["training_images"], scores["baseline"]) == (0, pytest.approx(1 / 3))
    assert scores["recall"] == (np.diagonal(scores["confusion"]) / 10).tolist()
    images, labels = shapes(4, size=None)
    write_images(tmp_path / "mixed", [np.rot90(image) for image in images], labels)
    assert "trained on at least 4 of these 30 images" in command("evaluate", files.classifier, tmp_path / "mixed").out
    command("report", files.classifier, tmp_path / "mixed", "-o", tmp_path / "page.html")
    assert "trained on at least 4 of these images" in (tmp_path / "page.html").read_text("utf-8")
    assert [op.evaluate(segmenter, *blobs(2, seed))["training_images"] for seed in (0, 1)] == [2, 0]
    assert op.evaluate(op.load(FIXTURES / "format-1-classifier.safetensors"), images, labels)["training_images"] is None
