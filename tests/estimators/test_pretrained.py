import copy

import numpy as np
import pytest
import timm
import torch
from samples import shapes, turns

import orbitpool as op
from orbitpool.nn.trunks.pretrained import PretrainedTrunk
from orbitpool.nn.trunks.timm_models import CONVNEXT


@pytest.mark.usefixtures("untrained")
@pytest.mark.parametrize(
    ("backbone", "channels", "settings"),
    [
        ("test_resnet", 1, {"regions": "learned"}),
        ("test_convnext", 5, {"regions": "average"}),
        ("test_efficientnet", 4, {"finetune": False, "regions": "learned"}),
        ("vit_tiny_patch16_224", 3, {"finetune": False}),
        ("mobilenetv3_small_050", 2, {"finetune": False}),
    ],
)
def test_timm_models(backbone, channels, settings, tmp_path):
    images, labels = shapes(18, size=None)
    images = [image[..., None].repeat(channels, -1) for image in images]
    model = op.TIPoolClassifier(backbone=backbone, effort="quick", image_size=64, random_state=0, **settings).fit(
        images, labels
    )
    assert np.ptp(model.predict_proba(turns(images[0])), axis=0).max() < 1e-4
    model.save(tmp_path / "model")
    assert np.array_equal(op.load(tmp_path / "model").predict_proba(images), model.predict_proba(images))
    if settings.get("regions") == "learned":
        weight = model.network_.pools[0].trunk.pools[0].weight
        assert not weight.equal(weight[:1].expand_as(weight))


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (ConnectionError("no route"), "could not be downloaded.*Check the network"),
        (OSError(30, "Read-only file system", "/home/.cache"), "Read-only file system.*Set HF_HOME"),
        (OSError(28, "No space left on device"), "No space left.*Set HF_HOME"),
        (RuntimeError("Missing key in state_dict"), "timm can't load.*Missing key"),
    ],
)
def test_missing_weights_are_put_down_to_their_cause(error, message, monkeypatch):
    def failing(*_, **__):
        raise error

    monkeypatch.setattr(timm, "create_model", failing)
    with pytest.raises(op.InputError, match=f"{message}.*--backbone compact"):
        op.TIPoolClassifier().fit(*shapes(6))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet18.wrong", "no weights called resnet18.wrong.*resnet18.a1_in1k"),
        (next(name for name in timm.list_models() if not timm.is_model_pretrained(name)), "no pretrained weights"),
        ("resnet19", "timm model's name"),
    ],
)
def test_a_wrong_name_is_not_a_network_fault(name, message):
    with pytest.raises(op.InputError, match=message):
        op.TIPoolClassifier(backbone=name).fit(*shapes(6))


@pytest.mark.usefixtures("untrained")
@pytest.mark.parametrize("bfloat16", [False, True])
def test_the_layers_for_training_have_the_gradients_of_those_for_prediction(bfloat16):
    trunk, images = PretrainedTrunk(CONVNEXT, 1, 64), torch.randn(3, 1, 64, 64)
    for name, parameter in trunk.named_parameters():
        if name.endswith("gamma"):
            parameter.data.fill_(1)
    plain, results = copy.deepcopy(trunk).double().eval(), []
    weights = torch.randn(plain(images.double()).shape)
    for network, given in (trunk.train(), images), (plain, images.double()):
        with torch.autocast("cpu", enabled=bfloat16 and network is trunk):
            features = network(given)
        learning = [parameter for parameter in network.parameters() if parameter.requires_grad]
        gradients = torch.autograd.grad((features * weights).sum(), learning, allow_unused=True)
        results.append([features, torch.cat([part.flatten() for part in gradients if part is not None])])
    for found, expected in zip(*results, strict=True):  # In bfloat16, some maxima get another winner.
        assert (found - expected).norm() < (0.25 if bfloat16 else 1e-3) * expected.norm()
