import numpy as np
import pytest
import timm
from samples import shapes, turns

import orbitpool as op
from orbitpool.training import recipes


@pytest.fixture
def untrained(monkeypatch):
    """timm's models with random weights, so that nothing is downloaded."""
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **options: create(name, **options))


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


def test_a_failed_download_names_the_way_out(monkeypatch):
    def offline(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr(timm, "create_model", offline)
    with pytest.raises(op.InputError, match=r"could not be downloaded.*--backbone compact"):
        op.TIPoolClassifier().fit(*shapes(6))


def test_the_default_recipe_and_that_its_file_needs_no_network(tmp_path, monkeypatch):
    try:
        model = op.TIPoolClassifier(effort="quick", image_size=56, random_state=0).fit(*shapes(15))
    except op.InputError as error:
        if "could not be downloaded" not in str(error):
            raise
        pytest.skip("the pretrained weights can't be downloaded here")
    images, labels = shapes(15, 1)
    assert [trunk.name for trunk in model.fitted_.trunks] == [recipes.DINO, recipes.RESNET]
    assert model.score(images, labels) > 0.9
    assert op.invariance_error(model, images[:1]) < 1e-4
    model.save(tmp_path / "model")
    monkeypatch.setattr(timm.models._builder, "load_pretrained", None)
    assert np.array_equal(op.load(tmp_path / "model").transform(images[:2]), model.transform(images[:2]))
