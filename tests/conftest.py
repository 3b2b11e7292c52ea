import os
from types import SimpleNamespace

import pytest
import timm
import torch
from hypothesis import HealthCheck, settings
from samples import blobs, shapes, touching, write_images

import orbitpool as op
from orbitpool.cli import main

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=15, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# The workers of `pytest -n` inherit these. They share the cores, so further threads would only wait on each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("ORBITPOOL_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(scope="session")
def classifier():
    return op.TIPoolClassifier(backbone="compact", effort="quick", random_state=0).fit(*shapes(60, size=None))


@pytest.fixture(scope="session")
def patch_model():
    phi = op.rotations(4) * op.flips()
    return op.RegionPoolClassifier(32, transforms=phi, image_size=20, max_iter=120, random_state=0).fit(
        *shapes(90, size=None)
    )


@pytest.fixture(scope="session")
def segmenter():
    return op.TIPoolSegmenter(effort="quick", random_state=0).fit(*blobs(6))


@pytest.fixture(scope="session")
def object_model():
    return op.TIPoolInstanceSegmenter(effort="quick", random_state=0).fit(*touching(2))


@pytest.fixture(scope="session")
def files(tmp_path_factory, classifier, patch_model, segmenter):
    """Saved models, and test data as a user would have it."""
    root = tmp_path_factory.mktemp("files")
    for name, model in {"classifier": classifier, "patch_model": patch_model, "segmenter": segmenter}.items():
        model.save(root / name)
    write_images(root / "shapes", *shapes(30, 1, size=None))
    for name, arrays in zip(["images", "masks"], blobs(3, 1), strict=True):
        write_images(root / name, arrays)
    return SimpleNamespace(**{path.name: path for path in root.iterdir()})


@pytest.fixture
def untrained(monkeypatch):
    """timm's models with random weights, so that nothing is downloaded."""
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **options: create(name, **options))


@pytest.fixture
def command(capsys):
    """Run `orbitpool` in this process: its exit code, output, and error output."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        failed = isinstance(stop.value.code, str)
        return SimpleNamespace(
            code=1 if failed else stop.value.code, out=out, err=err + (stop.value.code if failed else "")
        )

    return run
