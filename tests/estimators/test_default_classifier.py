import copy
import pickle

import numpy as np
import pytest
import timm
import torch
from samples import blobs, shapes, turns

import orbitpool as op
from orbitpool.backbones import Options, auto
from orbitpool.data.statistics import measure_dataset
from orbitpool.io.images.sources import Images
from orbitpool.nn.trunks.timm_models import CONVNEXT, DINOV2, RESNET


@pytest.fixture(scope="module")
def model():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(auto.STEPS, "standard", {RESNET: [30] * 4, CONVNEXT: [20] * 4})
        try:
            return op.TIPoolClassifier(image_size=42, random_state=0, device="cpu").fit(*shapes(24, size=None))
        except op.InputError as error:
            if "pretrained weights" not in str(error) and "give out" not in str(error):
                raise
            pytest.skip("the pretrained weights can't be downloaded here")


def mixtures(side, count=60):
    """Two shapes laid over each other, so that some images are clear and others in doubt."""
    images = np.array(shapes(count + 1, 2, size=side)[0], float)
    shares = np.linspace(0, 0.6, count)[:, None, None]
    return (images[1:] * shares + images[:-1] * (1 - shares)).astype(np.uint8)


def test_it_learns_and_its_file_needs_no_network(model, tmp_path, monkeypatch):
    assert [trunk.name for trunk in model.fitted_.trunks] == [DINOV2, RESNET, CONVNEXT]
    assert model.score(*shapes(30, 1)) > 0.9
    model.save(tmp_path / "model")
    monkeypatch.setattr(timm.models._builder, "load_pretrained", None)
    images = mixtures(24, 20)
    for again in op.load(tmp_path / "model", device="cpu"), pickle.loads(pickle.dumps(model)):
        assert np.array_equal(again.predict_proba(images), model.predict_proba(images))
        assert np.array_equal(again.transform(images[:2]), model.transform(images[:2]))


def test_turns_change_nothing_whatever_the_image(model):
    y, x = np.indices((31, 31)) - 15
    ring = (np.hypot(x, y) * 10).astype(np.uint8)
    nearly = ring.copy()
    nearly[3, 9] += 1
    colour = np.random.default_rng(0).integers(256, size=(19, 45, 3), dtype=np.uint8)
    for image in [*mixtures(27)[40::4, 2:], ring, nearly, colour, np.zeros((8, 5), np.uint8), ring[:1, :2]]:
        found = model.assess(turns(image))
        assert np.ptp(found.activations, axis=0).max() < 1e-5
        assert np.ptp(found.novelty) < 1e-4
    assert np.ptp(model.transform(turns(colour)), axis=0).max() < 1e-5


def test_an_answer_depends_neither_on_its_batch_nor_on_the_threads(model):
    images, threads = mixtures(24), torch.get_num_threads()
    together = model.predict_proba(images)
    torch.set_num_threads(1 if threads > 1 else 2)
    try:
        alone = np.concatenate([model.predict_proba([image]) for image in images])
    finally:
        torch.set_num_threads(threads)
    assert np.abs(together - alone).max() < 1e-5


def test_early_exits_save_work_and_keep_the_teachers_answers(model):
    clear, images, passes = shapes(30, 1, size=None)[0], mixtures(24), []
    hooks = [pool.trunk.register_forward_hook(lambda *a: passes.append(len(a[2]))) for pool in model.network_.pools]
    model.predict(clear)
    for hook in hooks:
        hook.remove()
    teacher = model.network_.head(torch.from_numpy(model.transform(images)))
    assert len(clear) <= sum(passes) < 18 * len(clear)  # Without exits it is 24, and this model has barely trained.
    assert (model.predict_proba(images).argmax(1) != teacher.argmax(1).numpy()).sum() <= 2


def test_onnx_has_every_stage_at_any_batch_size(model, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    op.export_onnx(model, tmp_path / "m.onnx")
    session, images = onnxruntime.InferenceSession(tmp_path / "m.onnx"), mixtures(model.export_size_[0])

    def run(batch):
        return session.run(None, {"images": np.array(batch, np.float32)[:, None]})[0]

    found, expected = run(images), model.predict_proba(images)
    assert np.abs(found - expected).max() < 0.1
    assert np.abs(found - expected).mean() < 0.005
    for index in expected.max(1).argmax(), expected.max(1).argmin():
        assert np.abs(run(images[[index]]) - found[index]).max() < 1e-4
        assert np.ptp(run(turns(images[index])), axis=0).max() < 1e-4


def test_an_update_with_unlabelled_images_keeps_the_cascade_whole(model, tmp_path):
    spots, pool = blobs(12, shape=(24, 24))[0], shapes(20, 4)[0]
    assert (model.novelty([*spots, np.full((24, 24), 230, np.uint8)]) > 1).all()
    assert op.suggest(model, pool + spots[:1], 3).max() == 20
    copy.copy(model).update(spots[:6], ["spots"] * 6, unlabelled=pool).save(tmp_path / "model")
    updated = op.load(tmp_path / "model")
    assert updated.score(*shapes(30, 1)) > 0.9
    assert set(updated.predict(spots[6:])) == {"spots"}
    assert np.ptp(updated.predict_proba(turns(mixtures(27)[50])), axis=0).max() < 1e-5


def test_the_report(model, tmp_path):
    op.report.write_report(model, *shapes(9, 1), tmp_path / "report.html")
    assert "Accuracy" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.usefixtures("untrained")
@pytest.mark.parametrize(
    ("phi", "channels", "count", "settings"),
    [
        (op.rotations(8) * op.scales(1, 1.3), 4, 12, {}),
        (op.rotations(1), 2, 3, {"finetune": False}),
        (op.flips(), 1, 6, {"regions": "learned"}),
    ],
)
def test_other_sets_channels_and_no_held_out_images(phi, channels, count, settings, monkeypatch):
    monkeypatch.setitem(auto.STEPS, "quick", {RESNET: [3] * 4})
    images, labels = shapes(count, size=None)
    images = [image[..., None].repeat(channels, -1) for image in images]
    model = op.TIPoolClassifier(phi, effort="quick", image_size=32, random_state=0, **settings).fit(images, labels)
    assert op.invariance_error(model, images[:3], phi.symmetries) < 1e-4
    assert np.allclose(model.predict_proba(images[:1]), model.predict_proba(images)[:1], atol=1e-5)


@pytest.mark.parametrize("effort", ["quick", "standard", "thorough"])
def test_one_more_image_never_changes_the_kind_of_model(effort):
    data, backbone = measure_dataset(Images(shapes(3)[0])), auto.AutoBackbone("auto")
    options, plans = Options(op.flips(), effort, None, True, "rings"), []
    for count in range(2, 2000):
        plans.append(backbone.schedules(type(data)(**vars(data) | {"shapes": np.full((count, 2), 200)}), options))
    assert len({tuple((s.trunk.name, s.trunk.frozen) for s in plan) for plan in plans}) == 1
    assert np.abs(np.diff([[s.steps for s in plan] for plan in plans], axis=0)).max() <= 5
    assert np.abs(np.diff([[s.trunk.size for s in plan] for plan in plans], axis=0)).max() <= 14
