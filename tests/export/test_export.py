import json

import numpy as np
import pytest
import torch
from samples import blobs, shapes

import orbitpool as op
from orbitpool.export import onnx

onnxruntime = pytest.importorskip("onnxruntime")


def run(path, images):
    return onnxruntime.InferenceSession(path).run(
        ["probabilities"], {"images": np.stack(images)[:, None].astype(np.float32)}
    )[0]


@pytest.mark.parametrize("name", ["classifier", "patch_model"])
def test_classifiers(name, request, files, command, tmp_path):
    model = request.getfixturevalue(name)
    assert command("export", getattr(files, name), "-o", tmp_path / "m.onnx").code == 0
    images, _ = shapes(5, size=model.fitted_.framing.span)
    assert np.allclose(run(tmp_path / "m.onnx", images), model.predict_proba(images), atol=1e-3)
    assert (
        json.loads(onnxruntime.InferenceSession(tmp_path / "m.onnx").get_modelmeta().custom_metadata_map["classes"])
        == model.classes_.tolist()
    )
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]
    assert b".py" not in (tmp_path / "m.onnx").read_bytes()[:20_000]


def test_oblong_images_under_rotations_off_the_grid(tmp_path):
    images, labels = shapes(12)
    images = [image[2:-3] for image in images]
    model = op.TIPoolClassifier(op.rotations(6), backbone="compact", effort="quick").fit(images, labels)
    op.export_onnx(model, tmp_path / "m.onnx")
    assert np.allclose(run(tmp_path / "m.onnx", images), model.predict_proba(images), atol=1e-3)


def test_a_segmenter_at_any_size_in_a_valid_bioimageio_package(segmenter, tmp_path):
    spec = pytest.importorskip("bioimageio.spec")
    op.export_bioimageio(segmenter, tmp_path / "cells.zip")
    description = spec.load_description(tmp_path / "cells.zip")
    assert description.validation_summary.status in ("passed", "valid-format"), description.validation_summary.format()
    for shape in (16, 48), (45, 23):
        images, _ = blobs(2, shape=shape)
        found = run(description.weights.onnx.get_reader().read(), images)
        assert np.allclose(np.moveaxis(found, 1, -1), segmenter.predict_proba(images), atol=1e-3)


def test_a_wrong_export_is_not_kept(classifier, monkeypatch, tmp_path):
    monkeypatch.setattr(onnx._EndToEnd, "forward", lambda self, images: images.mean((2, 3)).expand(-1, 3))
    with pytest.raises(op.InputError, match="not kept"):
        op.export_onnx(classifier, tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_a_custom_function_says_why_not(tmp_path):
    model = op.TIPoolClassifier(op.custom(torch.neg), backbone=torch.nn.Flatten(), finetune=False).fit(*shapes(6))
    with pytest.raises(op.InputError, match=r"custom\(neg\) runs a Python function"):
        op.export_onnx(model, tmp_path / "m.onnx")
