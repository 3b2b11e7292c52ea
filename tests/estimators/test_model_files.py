import copy
import json
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file
from samples import python, shapes
from torch import nn

import orbitpool as op
from orbitpool.io.models.tensor_file import read_tensors, write_tensors
from orbitpool.transforms.records import from_record, to_record


@pytest.mark.parametrize("name", ["classifier", "patch_model", "segmenter"])
def test_loading_gives_the_same_answers_and_the_same_file(name, request, files, tmp_path):
    images, loaded = np.stack(shapes(4)[0]), op.load(getattr(files, name))
    assert np.array_equal(loaded.predict_proba(images), request.getfixturevalue(name).predict_proba(images))
    loaded.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == getattr(files, name).read_bytes()


@given(st.integers(1, 30), st.floats(1, 180), st.floats(0.2, 5), st.floats(0.5, 9))
def test_any_set_survives_the_file(count, angle, scale, shift):
    phi = op.shifts(shift) * op.rotations(count, max_angle=angle) * op.flips() * op.scales(1, scale)
    assert from_record(json.loads(json.dumps(to_record(phi))), None) == phi


def test_changing_a_setting_after_the_fit_does_not_change_the_file(classifier, files, tmp_path):
    copy.copy(classifier).set_params(transforms=op.rotations(1)).save(tmp_path / "model")
    assert (tmp_path / "model").read_bytes() == files.classifier.read_bytes()


def test_a_module_and_a_function_are_passed_again(tmp_path):
    images, labels = shapes(12)
    trunk, phi = nn.Sequential(nn.Flatten(), nn.Linear(576, 8)), op.custom(torch.neg)
    before = trunk[1].weight.clone()
    model = op.TIPoolClassifier(phi, backbone=trunk, effort="quick").fit(images, labels)
    assert trunk[1].weight.equal(before)
    model.save(tmp_path / "model")
    for passed, missing in ({"transforms": phi}, "backbone="), ({"backbone": trunk}, r"transforms=custom\(neg\)"):
        with pytest.raises(op.InputError, match=missing):
            op.load(tmp_path / "model", **passed)
    assert np.array_equal(
        op.load(tmp_path / "model", transforms=phi, backbone=trunk).predict_proba(images), model.predict_proba(images)
    )


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda header: header.update(format=3), "newer"),
        (lambda header: header.update(kind="os.system"), "damaged"),
        (lambda header: header.update(padding="x" * 2**24), "limit"),
        (lambda header: header["fitted"]["trunks"][0].update(name="hf-hub:someone/model"), "timm model's name"),
        (lambda header: header["fitted"]["trunks"][0].update(size=10**6), "damaged"),
        (lambda header: header["fitted"].update(features=10**10), "damaged"),
    ],
)
def test_an_edited_header_is_refused(files, tmp_path, edit, message):
    header, arrays = read_tensors(files.classifier)
    edit(header)
    write_tensors(tmp_path / "model", header, arrays)
    with pytest.raises(op.InputError, match=message):
        op.load(tmp_path / "model")


def test_any_flipped_bit_is_noticed_or_changes_nothing(command, files, tmp_path):
    contents, random = files.patch_model.read_bytes(), np.random.default_rng(0)
    header, refused = 8 + int.from_bytes(contents[:8], "little"), 0
    version = contents.index(b'format\\": 2') + 10
    flips = [(version, bit) for bit in range(8)] + [(len(contents) - 1, 0)]
    flips += [
        (place, random.integers(8)) for end in (header, len(contents)) for place in random.integers(end, size=150)
    ]
    for place, bit in flips:
        (tmp_path / "model").write_bytes(contents[:place] + bytes([contents[place] ^ 1 << bit]) + contents[place + 1 :])
        try:
            assert op.load(tmp_path / "model").digest() == op.load(files.patch_model).digest()
        except op.InputError:
            refused += 1
    assert refused > 0.98 * len(flips)
    assert "damaged" in command("info", tmp_path / "model").err


@pytest.mark.parametrize("name", ["classifier", "patch_model", "segmenter"])
def test_a_later_default_does_not_change_a_saved_model(name, files, request, monkeypatch):
    expected, images = request.getfixturevalue(name), np.stack(shapes(2)[0])
    for module in "settings", "regions":
        monkeypatch.setattr(f"orbitpool.estimators.{module}.rotations", lambda _: op.rotations(3))
    assert np.array_equal(op.load(getattr(files, name)).predict_proba(images), expected.predict_proba(images))


CAPPED = """
import resource, sys, psutil, orbitpool as op
load, process = op.load, psutil.Process()
resource.setrlimit(resource.RLIMIT_DATA, (process.memory_info().data + 2**28,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(sum(process.cpu_times()[:2])) + 4,) * 2)
for path in sys.argv[1:]:
    try: load(path)
    except op.InputError as error: print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits on memory and time")
def test_unusable_files_are_refused_under_a_cap_on_memory_and_time(files, tmp_path):
    (tmp_path / "cut").write_bytes(files.classifier.read_bytes()[:-9])
    (tmp_path / "empty").touch()
    torch.save({"a": 1}, tmp_path / "pickle")
    save_file({"a": np.zeros(1)}, tmp_path / "foreign")
    save_file({"a": np.zeros(1)}, tmp_path / "future", {"orbitpool": '{"format": 3}'})
    save_file({"a": np.zeros(1)}, tmp_path / "wordy", {"orbitpool": "x" * (2**24 + 1)})
    reasons = dict.fromkeys(["cut", "empty", "pickle"], "cut short or damaged")
    reasons |= {"foreign": "not an orbitpool model", "future": "newer", "wordy": "the limit", "missing": "no such file"}
    messages = python("-c", CAPPED, *reasons, cwd=tmp_path).stdout.splitlines()
    for (name, reason), message in zip(reasons.items(), messages, strict=True):
        assert name in message
        assert reason in message
