"""orbitpool inside a user's program, whatever that program has set or can't write to."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from samples import blobs, python, shapes
from sklearn import config_context
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import orbitpool as op
from orbitpool.runtime.torch_state import repeatable

BACKENDS = torch.backends
SWITCHES = [BACKENDS, BACKENDS.cuda.matmul, BACKENDS.cudnn.conv, BACKENDS.mkldnn.matmul, BACKENDS.mkldnn.conv]


def precisions():
    return [switch.fp32_precision for switch in SWITCHES]


@contextmanager
def precision(switch, value):
    before, switch.fp32_precision = switch.fp32_precision, value
    try:
        yield
    finally:
        switch.fp32_precision = before


@contextmanager
def float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


SETTINGS = {
    "tf32": lambda: precision(BACKENDS, "tf32"),
    "ieee convolutions": lambda: precision(BACKENDS.cudnn.conv, "ieee"),
    "bfloat16 products": lambda: precision(BACKENDS.mkldnn.matmul, "bf16"),
    "float64": float64,
    "another device": lambda: torch.device("meta"),
    "inference mode": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu"),
}


@pytest.fixture(scope="module")
def small_models():
    data = shapes(12, size=None)
    options = {"image_size": 16, "random_state": 0, "device": "cpu"}
    models = op.TIPoolClassifier(backbone="compact", effort="quick", **options), op.RegionPoolClassifier(8, **options)
    return [model.fit(*data) for model in models], data


@pytest.mark.parametrize("setting", SETTINGS)
def test_torchs_settings_change_no_result_and_are_left_alone(setting, small_models, files, segmenter):
    (models, data), cells, at_first = small_models, blobs(1)[0], precisions()
    expected = [*(model.predict_proba(data[0]) for model in models), segmenter.predict_proba(cells)[0]]
    with SETTINGS[setting]():
        before = precisions(), torch.get_default_dtype(), torch.get_default_device()
        found = [clone(model).fit(*data).predict_proba(data[0]) for model in models]
        found.append(op.load(files.segmenter).predict_proba(cells)[0])
        assert (precisions(), torch.get_default_dtype(), torch.get_default_device()) == before
    assert precisions() == at_first
    assert all(map(np.array_equal, found, expected))


def test_a_gpu_would_predict_without_tf32():
    with precision(BACKENDS.cuda.matmul, "tf32"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "autocast", lambda *_, **__: torch.no_grad())  # It warns where there is no GPU.
        patch.setattr(torch.cuda, "device", lambda _: torch.no_grad())
        before = precisions()
        with repeatable(torch.device("cuda"), tf32=False):
            assert BACKENDS.cuda.matmul.fp32_precision == BACKENDS.cudnn.conv.fp32_precision == "ieee"
        assert precisions() == before


def test_a_checkpoint_with_a_set_among_its_hyperparameters_opens_in_a_new_process(tmp_path):
    torch.save({"hyper_parameters": {"phi": op.rotations(8) * op.flips() * op.scales(1, 2)}}, tmp_path / "last.ckpt")
    script = (
        "import torch, orbitpool; print(len(torch.load('last.ckpt', weights_only=True)['hyper_parameters']['phi']))"
    )
    assert python("-c", script, cwd=tmp_path).stdout == "32\n"


@pytest.mark.parametrize("step", [op.PatchCodes(4), op.RegionPoolClassifier(4, max_iter=5)], ids=["codes", "regions"])
def test_set_output(step):
    images, labels = shapes(12, size=16)
    images = np.stack(images)[:, :12]
    pipeline = make_pipeline(clone(step), LogisticRegression()).set_output(transform="pandas").fit(images, labels)
    features = pipeline[0].transform(images)
    assert features.columns.tolist() == pipeline[0].get_feature_names_out().tolist()
    assert pipeline.predict(images).shape == (12,)


def test_the_report_under_pandas_output(classifier, tmp_path):
    with config_context(transform_output="pandas"):
        op.report.write_report(classifier, *shapes(6), tmp_path / "page.html")
    assert "accuracy" in (tmp_path / "page.html").read_text("utf-8")


COPIES = """
import torch, orbitpool as op
from orbitpool.kernels import copies
assert op.nn.TIPool(torch.nn.Flatten(), op.flips())(torch.eye(2)[None, None]).tolist() == [[1, 1, 1, 1]]
print(sum(copies._gather.stats.cache_hits.values()))
"""


def test_kernels_follow_their_sources_and_need_nowhere_to_be_cached(tmp_path):
    kernels = shutil.copytree(Path(op.__file__).parent, tmp_path / "orbitpool", ignore=shutil.ignore_patterns("__pyc*"))
    kernels /= "kernels"
    (tmp_path / "home").touch()  # A file in a folder's place stops root too, whom permissions don't.
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("XDG_", "NUMBA_"))}
    environment |= {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(tmp_path)}

    def cache_hits():
        return python("-c", COPIES, env=environment).stdout.strip()

    assert [cache_hits(), cache_hits()] == ["0", "1"]
    with (kernels / "tile.py").open("a") as helper:
        helper.write("# An upgrade.\n")
    assert cache_hits() == "0"
    shutil.rmtree(kernels / "__pycache__")
    (kernels / "__pycache__").touch()
    assert cache_hits() == "0"


def test_a_set_of_numpy_numbers_opens_from_a_torch_checkpoint(tmp_path):
    phi = op.scales(*np.linspace(0.9, 1.1, 3)) * op.rotations(np.int64(8)) * op.shifts(np.int64(1))
    torch.save(phi, tmp_path / "phi.pt")
    assert list(torch.load(tmp_path / "phi.pt", weights_only=True)) == list(phi)


def test_tensors_as_torch_programs_hold_them(classifier):
    images, labels = shapes(4)
    expected, tensors = classifier.predict_proba(images), torch.from_numpy(np.stack(images)).float()
    assert np.array_equal(classifier.predict_proba(tensors.bfloat16()), classifier.predict_proba(tensors))
    samples = list(zip(tensors.byte()[:, None], labels, strict=True))  # What scikit-learn makes of a Dataset.
    assert np.array_equal(classifier.predict_proba(samples), expected)
    with pytest.raises(op.InputError, match="looks channels-first"):
        clone(classifier).fit(np.zeros((4, 6, 32, 48)), labels)
