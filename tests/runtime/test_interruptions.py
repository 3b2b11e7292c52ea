import json
from functools import partial

import numpy as np
import pytest
import torch
from samples import blobs, interrupt, shapes
from sklearn.base import clone
from torch import nn

import orbitpool as op
from orbitpool.estimators.own_code import own_code
from orbitpool.runtime import run


def own_module(seed=0):
    torch.manual_seed(seed)
    layers = nn.Conv2d(1, 4, 3), nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8), nn.Dropout(0.1), nn.AdaptiveAvgPool2d(2)
    return nn.Sequential(*layers, nn.Flatten()).to(memory_format=torch.channels_last)


def classifier(backbone, transforms=None, **settings):
    return op.TIPoolClassifier(transforms or op.flips(), backbone=backbone, effort="quick", random_state=0, **settings)


# Each with a step in its first phase or a later one, at which it is interrupted.
MODELS = {
    "auto": (lambda: classifier("auto", image_size=32), 20),
    "timm": (lambda: classifier("test_convnext", image_size=32, regions="learned"), 32),
    "frozen timm": (lambda: classifier("test_resnet", image_size=32, regions="learned", finetune=False), 8),
    "own module": (lambda: classifier(own_module()), 12),
    "compact": (lambda: classifier("compact"), 35),
    "steerable": (lambda: classifier("compact", op.rotations(8)), 20),
    "paper": (lambda: classifier("paper"), 20),
    "patches": (lambda: classifier("patches"), 85),
    "regions": (lambda: op.RegionPoolClassifier(8, cell_size=[6, 3], max_iter=20, random_state=0), 30),
    "segmenter": (lambda: op.TIPoolSegmenter(op.flips(), effort="quick", random_state=0), 60),
    "segmenter's head": (lambda: op.TIPoolSegmenter(op.flips(), effort="quick", random_state=0), 130),
}


def interrupted_fit(monkeypatch, model, data, folder, step):
    """Fit until `step`, with a checkpoint two steps before it. Returns the list that later steps are added to."""
    steps = interrupt(monkeypatch, run.Run, "keep", step)
    keep = run.Run.keep

    def keep_once(self, *arguments):
        self.saved = -np.inf if len(steps) == step - 3 else np.inf
        keep(self, *arguments)

    monkeypatch.setattr(run.Run, "keep", keep_once)
    with pytest.raises(KeyboardInterrupt):
        clone(model).fit(*data, checkpoints=folder)
    return steps


@pytest.mark.usefixtures("untrained")
@pytest.mark.parametrize("name", MODELS)
def test_a_resumed_fit_equals_an_unbroken_one(name, monkeypatch, tmp_path):
    make, step = MODELS[name]
    model, data = make(), blobs(2, shape=(32, 32)) if name.startswith("segmenter") else shapes(12, size=16)
    unbroken = clone(model).fit(*data)
    steps = interrupted_fit(monkeypatch, model, data, tmp_path, step)
    resumed = clone(model).fit(*data, checkpoints=tmp_path)
    assert steps[step][-1] == steps[step - 2][-1]  # It went on from the checkpoint, not from the start.
    assert resumed.digest() == unbroken.digest()
    assert np.array_equal(resumed.predict_proba(data[0][:1]), unbroken.predict_proba(data[0][:1]))


def test_checkpoints_of_anything_else_are_refused_and_kept(monkeypatch, tmp_path):
    model, (images, labels) = classifier(own_module()), shapes(12, size=16)
    interrupted_fit(monkeypatch, model, (images, labels), tmp_path, 10)
    before = sorted(tmp_path.iterdir())
    others = [
        (clone(model).set_params(random_state=5), images, labels),
        (clone(model).set_params(backbone=own_module(1)), images, labels),
        (model, [np.rot90(images[0]), *images[1:]], labels),
        (model, images, np.roll(labels, 1)),
    ]
    for other, *data in others:
        with pytest.raises(op.InputError, match="other images or settings"):
            other.fit(*data, checkpoints=tmp_path)
    assert sorted(tmp_path.iterdir()) == before


def test_a_damaged_checkpoint_is_trained_again(monkeypatch, tmp_path):
    model, data = classifier(own_module()), shapes(12, size=16)
    unbroken = clone(model).fit(*data)
    interrupted_fit(monkeypatch, model, data, tmp_path, 10)
    (checkpoint,) = tmp_path.iterdir()
    contents = bytearray(checkpoint.read_bytes())
    contents[-99] ^= 64
    checkpoint.write_bytes(contents)
    with pytest.warns(UserWarning, match="damaged"):
        assert model.fit(*data, checkpoints=tmp_path).digest() == unbroken.digest()


def test_forgetting_resume_loses_nothing(command, files, monkeypatch, tmp_path):
    arguments = "train", files.shapes, "-o", tmp_path / "model", "--backbone", "compact", "--effort", "quick"
    monkeypatch.setattr(run, "CHECKPOINT_SECONDS", 0)
    steps = interrupt(monkeypatch, run.Run, "keep", 4, 6)
    assert command(*arguments).code == 130
    assert "other images or settings" in command(*arguments, "--seed", 1, "--resume").err
    assert command(*arguments, "--seed", 1).code == 130
    monkeypatch.setattr(run, "CHECKPOINT_SECONDS", 100)
    assert command(*arguments).code == 0
    assert [step[-1] for step in steps[:7]] == [1, 2, 3, 4, 1, 2, 5]
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_full_disk_at_a_checkpoint_is_one_clear_line(command, files, monkeypatch, tmp_path):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    result = command("train", files.shapes, "-o", tmp_path / "model", "--backbone", "compact", "--effort", "quick")
    assert result.code == 1
    assert "checkpoints" in result.err.splitlines()[-1]
    assert "No space left" in result.err.splitlines()[-1]


def scaled(factor):
    return op.custom(lambda images: images * factor)


def test_own_code_is_known_by_its_settings_and_the_values_that_it_uses():
    def variants():
        modules = [own_module() for _ in range(3)]
        modules[1][3].p, modules[2][1].stride = 0.5, (2, 2)
        factors = 2, 3, torch.ones(2000), torch.ones(2000).index_fill(0, torch.tensor(1000), 2)
        sets = [*map(scaled, factors), *(op.custom(partial(torch.roll, shifts=n, dims=-1)) for n in (1, 2))]
        return [json.dumps(own_code({"setting": value})) for value in [*modules, *sets]]

    assert variants() == variants()
    assert len(set(variants())) == 9


def test_a_lazy_module_trains_with_checkpoints(tmp_path):
    model = classifier(nn.Sequential(nn.Flatten(), nn.LazyLinear(4)), image_size=16)
    assert model.fit(*shapes(12), checkpoints=tmp_path).transform(shapes(2)[0]).shape == (2, 4)
