"""A backbone and a target from outside the package work everywhere, with no other change."""

import csv
import json
import re

import numpy as np
import pytest
import torch
from samples import python, shapes, turns, write_images
from sklearn.base import RegressorMixin
from torch import nn

import orbitpool as op


@op.register_backbone
class TinyBackbone(op.backbones.FromScratchBackbone):
    name = "tiny"

    def spec(self, size, options):
        return op.backbones.TrunkSpec(name=self.name, size=size, width=16)

    def build(self, spec, channels, *, download):
        layers = nn.Conv2d(channels, spec.width, 5, 2), nn.ReLU(), nn.Conv2d(spec.width, 32, 3), nn.ReLU()
        return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


class Amount(op.targets.ImageTarget):
    task = "amount"
    mean: float
    deviation: float

    @classmethod
    def learn(cls, y):
        values = np.asarray(y, float)
        return cls(mean=values.mean(), deviation=values.std())

    @property
    def outputs(self):
        return 1

    def encode(self, y):
        return ((np.asarray(y, float) - self.mean) / self.deviation).astype(np.float32)[:, None]

    def activation(self, outputs):
        return outputs * self.deviation + self.mean

    def decode(self, activations):
        return activations[:, 0]

    def metrics(self, activations, y):
        return {"error": float(np.abs(activations[:, 0] - np.asarray(y, float)).mean())}

    def columns(self):
        return ["amount"]


class AmountRegressor(RegressorMixin, op.TIPoolEstimator):
    kind = "AmountRegressor"
    target_type = Amount


def with_amounts(count, seed=0):
    """Shapes, and how much of each image they darken."""
    images = shapes(count, seed)[0]
    return images, np.array([230 - image.mean() for image in images])


def test_an_outside_backbone_trains_saves_loads_reports_and_exports(command, files, tmp_path):
    path = tmp_path / "model"
    assert command("train", files.shapes, "--backbone", "tiny", "--effort", "quick", "-o", path).code == 0
    model, (images, labels) = op.load(path), shapes(30, 5)
    assert model.network_.pools[0].trunk[0].out_channels == 16
    assert model.score(images, labels) > 0.8
    assert np.ptp(model.predict_proba(turns(images[0])), axis=0).max() < 1e-4
    model.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == path.read_bytes()
    assert command("report", path, files.shapes, "-o", tmp_path / "page.html").code == 0
    assert "tiny at" in (tmp_path / "page.html").read_text("utf-8")
    assert op.export_onnx(model, tmp_path / "model.onnx") < 1e-3
    assert "--no-finetune doesn't apply" in command("train", files.shapes, "--backbone", "tiny", "--no-finetune").err
    elsewhere = python("-m", "orbitpool", "predict", path, files.shapes, "-o", tmp_path / "out.csv")
    assert "once that package has been imported" in elsewhere.stderr


def test_a_backbone_name_is_taken_once():
    with pytest.raises(ValueError, match="'compact' is taken"):
        op.register_backbone(type("Other", (TinyBackbone,), {"name": "compact"}))
    assert {"auto", "compact", "paper", "patches", "tiny"} <= set(op.backbones.backbone_names())


def test_an_outside_target_works_in_every_command(command, tmp_path):
    images, amounts = with_amounts(120)
    lines = (
        f"{path.name},{amount:.3f}\n" for path, amount in zip(write_images(tmp_path, images), amounts, strict=True)
    )
    (table := tmp_path / "labels.csv").write_text("file,label\n" + "".join(lines))
    model, options = tmp_path / "model", ("--backbone", "tiny", "--effort", "quick")
    assert "looks like measurements" in command("train", table, *options, "-o", model).err
    trained = command("train", table, "--task", "amount", *options, "--folds", 2, "-o", model).out
    errors = [float(error) for error in re.findall(r"scores: error ([\d.]+)", trained)]
    assert len(errors) == 2
    assert max(errors) < amounts.std() / 2
    assert json.loads(command("evaluate", model, table, "--json").out)["error"] < amounts.std() / 2
    command("predict", model, table, "-o", tmp_path / "out.csv")
    written = [float(row["amount"]) for row in csv.DictReader((tmp_path / "out.csv").read_text().splitlines())]
    assert written == pytest.approx(op.load(model).predict(images), abs=1e-4)
    assert json.loads(command("info", model, "--json").out)["task"] == "amount"
    for name, *arguments in ("report", table), ("embed", table), ("export",):
        assert command(name, model, *arguments, "-o", tmp_path / name).code == 0
    assert "</b>error" in (tmp_path / "report").read_text("utf-8")


@pytest.mark.usefixtures("untrained")
@pytest.mark.parametrize("backbone", ["compact", "patches", "test_resnet"])
def test_an_outside_target_works_with_every_kind_of_backbone(backbone, tmp_path):
    model = AmountRegressor(op.flips(), backbone=backbone, effort="quick", random_state=0).fit(*with_amounts(60))
    images, amounts = with_amounts(30, 1)
    assert model.score(images, amounts) > 0.5
    model.save(tmp_path / "model")
    assert torch.tensor(op.load(tmp_path / "model").predict(images)).equal(torch.tensor(model.predict(images)))


def test_a_loss_of_its_own_is_not_given_a_ridge_head():
    with pytest.raises(TypeError, match="needs a fit_head"):

        class Absolute(Amount):
            def example_losses(self, outputs, encoded):
                return (outputs - encoded).abs().mean(1)


def test_labels_that_are_not_classes_reach_the_target_as_they_are(tmp_path):
    write_images(tmp_path, shapes(3)[0])
    (tmp_path / "t.csv").write_text("file,label\n000.png,1.0\n001.png,\n002.png,1\n")
    assert op.read_dataset(tmp_path / "t.csv", categorical=False).labels.tolist() == ["1.0", "", "1"]
