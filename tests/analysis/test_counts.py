import csv
from pathlib import Path

import numpy as np
import pytest
from samples import interrupt, shapes, write_images

import orbitpool as op
from orbitpool.analysis.quantification import Quantifier
from orbitpool.inference import counts as counting
from orbitpool.inference.jobs import Job
from orbitpool.targets.recall import RecallThreshold
from orbitpool.training.memory import HeldOut

BLANKS = [np.full((24, 24), level, np.uint8) for level in range(0, 120, 4)]


def simulated(labels, random, gain=1.0):
    """Outputs that are calibrated for equal shares if `gain` is 1, and a novelty that flags 3% of the images."""
    return gain * 2.6 * random.normal(2.6 * np.eye(4)[labels]), np.log2(1 + np.exp(random.normal(-1.9, 1, len(labels))))


def quantifier(count, random, gain=1.0):
    labels = np.arange(count) % 4
    return Quantifier(HeldOut(labels, labels, *simulated(labels, random, gain)))


@pytest.mark.parametrize("gain", [1, 1.6])
def test_estimates_beat_counting_and_intervals_cover(gain):
    random, errors, covered = np.random.default_rng(0), [], []
    for _ in range(6):
        quantify = quantifier(200, random, gain)
        for true in (random.multinomial(1000, shares) for shares in random.dirichlet([0.5] * 4, 4)):
            outputs, novelty = simulated(np.repeat(range(4), true), random, gain)
            estimate, low, high = quantify(outputs, novelty)
            assert estimate.sum() == pytest.approx(1000)
            errors.append(np.abs([estimate[:4] - true, np.bincount(outputs.argmax(1), minlength=4) - true]).mean(1))
            covered += list((low[:4] <= true) & (true <= high[:4]))
    assert np.divide(*np.mean(errors, axis=0)) < 0.35
    assert np.mean(covered) > 0.9


def test_fewer_held_out_images_give_wider_intervals():
    random = np.random.default_rng(0)
    sample = simulated(np.arange(2000) % 4, random)
    few, many = (quantifier(count, random)(*sample) for count in (8, 1000))
    assert (few.high - few.low)[:4].mean() > 1.3 * (many.high - many.low)[:4].mean()


def test_copies_of_one_image_are_right_or_wrong_together():
    random = np.random.default_rng(0)
    quantify, (outputs, novelty) = quantifier(1000, random), simulated(np.arange(100) % 4, random)
    copies, novelty = np.tile(outputs, (20, 1)), np.tile(novelty, 20)
    same, distinct = quantify(copies, novelty), quantify(copies + random.normal(0, 1e-9, copies.shape), novelty)
    assert same.estimate == pytest.approx(distinct.estimate)
    assert (same.high - same.low)[:4].mean() > 1.5 * (distinct.high - distinct.low)[:4].mean()


def test_false_alarms_go_back_to_their_classes_and_strangers_do_not():
    random = np.random.default_rng(1)
    quantify, (outputs, novelty) = quantifier(200, random), simulated(np.arange(1000) % 2, random)
    assert quantify(outputs, novelty).estimate[-1] == 0
    assert quantify(outputs, 1.4 * novelty).estimate[-1] == 0  # A class whose images are all a little unusual.
    for level in 1.5, 20:
        found = quantify(np.r_[outputs, simulated(np.full(200, 3), random)[0]], np.r_[novelty, np.full(200, level)])
        assert found.low[-1] <= 200 <= found.high[-1]
        assert abs(found.estimate[-1] - 200) < 25


def test_a_sample_is_flagged_for_other_light_but_not_for_other_shares(classifier):
    images, labels = shapes(150, 3, size=None)
    bars = [image for image, label in zip(images, labels, strict=True) if label == "bar"]
    rows = op.count(classifier, {"mixed": images + BLANKS[:15], "bars": bars})
    assert [row["changed"] for row in rows] == [False] * 8
    assert [round(row["estimate"] / 5) for row in rows] == [10, 10, 10, 3, 10, 0, 0, 0]
    assert sum(row["counted"] for row in rows[:4]) == 165
    with pytest.warns(UserWarning, match="stain, light"):
        assert op.count(classifier, [[(image * 0.85).astype(np.uint8) for image in images]])[0]["changed"]


def read(path):
    return list(csv.DictReader(Path(path).read_text("utf-8").splitlines()))


def test_the_command_takes_folders_or_a_column_and_goes_on_past_bad_files(files, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = write_images("a", shapes(30, 3, size=None)[0]), write_images("b", shapes(6, 4)[0] + BLANKS[:2])
    Path("b/broken.png").write_text("no image")
    result = command("count", files.classifier, "a/", "b", "-o", "counts.csv")
    assert (result.code, "broken.png" in result.err) == (1, True)
    rows = read("counts.csv")
    assert list(rows[0])[:6] == ["sample", "class", "counted", "estimate", "low", "high"]
    assert [(row["sample"], row["class"]) for row in rows[3:5]] == [("a/", "unfamiliar"), ("b", "bar")]
    assert [round(float(row["estimate"])) for row in rows] == [10, 10, 10, 0, 2, 2, 2, 2]
    lines = [f"{path};=1+1" for path in first] + [f"{path};01" for path in [*second, second[0], "gone.png"]]
    Path("table.csv").write_text("\n".join(["file;Haul", *lines]))
    assert "gone.png" in command("count", files.classifier, "table.csv", "--by", "haul", "-o", "by.csv").err
    assert [row["sample"] for row in read("by.csv")[3:5]] == ["'=1+1", "01"]
    assert [row["estimate"] for row in read("by.csv")] == [row["estimate"] for row in rows]
    assert "no table" in command("count", files.classifier, "a", "--by", "haul", "-o", "other.csv").err
    assert "Only a classifier" in command("count", files.segmenter, "a", "-o", "other.csv").err


def test_an_interrupted_count_goes_on(classifier, tmp_path, monkeypatch):
    monkeypatch.setattr(counting, "PIECE", 4)
    images, samples, pieces = shapes(12, 3)[0], list("aabbaabbaabb"), interrupt(monkeypatch, Job, "_do_piece", 2)
    with pytest.raises(KeyboardInterrupt):
        op.count_to_csv(classifier, images, samples, tmp_path / "counts.csv")
    op.count_to_csv(classifier, images, samples, tmp_path / "counts.csv", resume=True)
    assert len(pieces) == 3
    expected = op.count(classifier, [images[0::4] + images[1::4], images[2::4] + images[3::4]])
    assert [int(row["counted"]) for row in read(tmp_path / "counts.csv")] == [row["counted"] for row in expected]


def test_a_format_1_model_counts_without_the_unfamiliar_row():
    model = op.load(Path(__file__).parents[1] / "fixtures" / "format-1-classifier.safetensors")
    rows = op.count(model, [shapes(12)[0]])
    assert [row["class"] for row in rows] == model.classes_.tolist()
    assert sum(row["estimate"] for row in rows) == pytest.approx(12, abs=0.2)


@pytest.mark.parametrize(("count", "promised"), [(8, False), (58, False), (59, True), (300, True)])
def test_a_recall_is_kept_when_promised_and_on_average_when_not(count, promised):
    random, recalls = np.random.default_rng(0), []
    members = np.arange(count + 100) < count
    for _ in range(100):
        probabilities = 1 / (1 + np.exp(-random.normal(np.where(members, 1, -6), 2)))
        rule = RecallThreshold.set("flaw", 0.95, probabilities, members, probabilities > 0.5)
        recalls.append(np.mean(1 / (1 + np.exp(-random.normal(1, 2, 4000))) >= rule.threshold))
    assert rule.promised == promised == ("too few" not in str(rule))
    assert rule.false_alarms == (probabilities[~members] >= rule.threshold).sum()
    assert 0.94 < np.mean(recalls) < 0.995
    assert not promised or np.mean(np.array(recalls) >= 0.95) >= 0.88


def test_a_threshold_changes_labels_everywhere_but_no_probability(files, tmp_path):
    model, images = op.load(files.classifier), np.array(shapes(60, 3)[0], float)
    mixed = (images[0::3] * 0.35 + images[1::3] * 0.65).astype(np.uint8)
    before, probabilities = model.predict(mixed), model.predict_proba(mixed)
    (rule,) = model.require_recall({"bar": 0.999})
    rule.threshold = float(np.median(probabilities[:, 0]))
    model.save(tmp_path / "model")
    model = op.load(tmp_path / "model")
    expected = np.where(probabilities[:, 0] >= rule.threshold, "bar", before)
    assert (expected != before).any()
    assert np.array_equal(model.predict(mixed), expected)
    assert np.array_equal(model.predict_proba(mixed), probabilities)
    op.predict_to_csv(model, mixed, tmp_path / "out.csv")
    assert [row["label"] for row in read(tmp_path / "out.csv")] == expected.tolist()
    assert model.measure(mixed, ["bar"] * 20)["accuracy"] == np.mean(expected == "bar")
