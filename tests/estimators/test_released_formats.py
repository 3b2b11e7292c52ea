"""Every kind of model that a release wrote still opens, and gives the answers that it gave then."""

import numpy as np
import pytest
from seeded_models import FIXTURES, answers, own_code, records, write_seeded

import orbitpool as op
from orbitpool.io.models.model_file import FORMAT, read_model

RECORDS = records()


@pytest.mark.parametrize("name", ["classifier", "steerable", "timm", "regions", "segmenter", "codes"])
def test_small_format_1_files(name):
    model, expected = op.load(FIXTURES / f"format-1-{name}.safetensors"), np.load(FIXTURES / "format-1-answers.npz")
    found = model.transform(expected["images"]) if name == "codes" else model.predict_proba(expected["images"])
    assert np.allclose(found, expected[name], atol=1e-3)


@pytest.mark.parametrize("name", RECORDS)
def test_full_size_format_1_files(name, tmp_path):
    write_seeded(RECORDS[name], tmp_path / "model")
    found = answers(op.load(tmp_path / "model", device="cpu", **own_code(name)))
    assert found.keys() == RECORDS[name]["answers"].keys()
    for kind, expected in RECORDS[name]["answers"].items():
        np.testing.assert_allclose(found[kind], expected, atol=1e-4 * np.abs(expected).max())
    (tmp_path / "model").unlink()  # Some are over 100 MB.


@pytest.mark.parametrize("name", ["classifier", "regions", "segmenter"])
def test_a_format_1_model_is_saved_in_todays_format_with_its_set(name, tmp_path):
    model = op.load(FIXTURES / f"format-1-{name}.safetensors")
    model.save(tmp_path / "model")
    header = read_model(tmp_path / "model")[0]
    assert (header.format, len(header.fitted["transforms"]["members"])) == (FORMAT, len(model.transforms_))
    assert op.load(tmp_path / "model").digest() == model.digest()
