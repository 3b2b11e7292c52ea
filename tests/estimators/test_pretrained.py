import numpy as np
import pytest
import timm
from samples import shapes, turns

import orbitpool as op
from orbitpool.nn.trunks.timm_models import DINOV2, RESNET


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


def test_the_default_recipe_and_that_its_file_needs_no_network(tmp_path, monkeypatch):
    try:
        model = op.TIPoolClassifier(effort="quick", image_size=56, random_state=0).fit(*shapes(15))
    except op.InputError as error:
        if "pretrained weights" not in str(error) and "give out" not in str(error):
            raise
        pytest.skip("the pretrained weights can't be downloaded here")
    images, labels = shapes(15, 1)
    assert [trunk.name for trunk in model.fitted_.trunks] == [DINOV2, RESNET]
    assert model.score(images, labels) > 0.9
    assert op.invariance_error(model, images[:1]) < 1e-4
    model.save(tmp_path / "model")
    monkeypatch.setattr(timm.models._builder, "load_pretrained", None)
    assert np.array_equal(op.load(tmp_path / "model").transform(images[:2]), model.transform(images[:2]))
