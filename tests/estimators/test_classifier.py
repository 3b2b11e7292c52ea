import pickle
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import shapes, turns, write_images
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator
from torch import nn

import orbitpool as op
from orbitpool.data import duplicates


def quick(*transforms, **settings):
    return op.TIPoolClassifier(*transforms, **{"backbone": "compact", "effort": "quick", "random_state": 0} | settings)


@pytest.mark.parametrize("name", ["classifier", "patch_model"])
def test_it_learns_and_says_how_well(name, request):
    model = request.getfixturevalue(name)
    assert model.score(*shapes(60, 1, size=None)) > 0.85
    assert model.estimate_.low < model.estimate_.accuracy <= model.estimate_.high
    assert model.classes_.tolist() == ["bar", "corner", "wedge"]


@pytest.mark.parametrize("name", ["classifier", "patch_model"])
@given(height=st.integers(1, 70), width=st.integers(1, 70))
def test_invariance(name, request, height, width):
    image = np.random.default_rng(height).integers(256, size=(height, width), dtype=np.uint8)
    assert np.ptp(request.getfixturevalue(name).predict_proba(turns(image)), axis=0).max() < 1e-4


def test_a_nearly_black_image_can_be_measured(classifier):
    assert op.invariance_error(classifier, [np.eye(20, dtype=np.uint8)]) < 1e-4


def test_without_pooling_the_answer_changes():
    images, labels = shapes(30)
    assert op.invariance_error(quick(op.rotations(1)).fit(images, labels), images, op.rotations(4)) > 0.01


def test_trained_upright_it_works_at_any_angle():
    assert quick(op.rotations(8)).fit(*shapes(90, turned=False)).score(*shapes(90, 1)) > 0.95


def test_a_seed_repeats_and_the_callers_random_state_is_left(classifier):
    images, labels = shapes(60, size=None)
    state = torch.get_rng_state()
    again, other = (clone(classifier).set_params(random_state=seed).fit(images, labels) for seed in (0, 1))
    assert np.array_equal(again.predict_proba(images), classifier.predict_proba(images))
    assert not np.array_equal(other.predict_proba(images), classifier.predict_proba(images))
    assert torch.get_rng_state().equal(state)


def test_every_form_of_one_image_gets_one_answer(classifier, tmp_path):
    (image,), _ = shapes(1, 5)
    rgb = np.dstack([image] * 3)
    forms = [
        image,
        image[..., None],
        rgb,
        np.dstack([rgb, np.full_like(image, 255)]),
        image.astype(">f8"),
        image * np.uint16(257),
    ]
    forms += [Image.fromarray(image), *write_images(tmp_path, [image])]
    assert np.ptp(classifier.predict_proba(forms), axis=0).max() < 1e-4


@pytest.mark.parametrize(("channels", "convert"), [(2, lambda x: x * np.uint16(16)), (7, lambda x: x * 1e-6 - 3e-4)])
def test_any_depth_and_channels(channels, convert):
    def data(seed):
        images, labels = shapes(60, seed)
        return convert(np.stack(images)[..., None].repeat(channels, -1)), labels

    assert quick().fit(*data(0)).score(*data(1)) > 0.85


def test_the_paper_backbone():
    model = quick(op.rotations(4), backbone="paper").fit(*shapes(45))
    assert model.score(*shapes(30, 1)) > 0.7
    assert model.transform(shapes(2)[0]).shape == (2, 5120)


def test_a_small_class_is_not_lost():
    images, labels = shapes(300)
    rows = [k for k in range(300) if k % 3 == 0 or (k % 3 == 1 and k < 15) or k in (2, 5)]
    model = quick().fit([images[k] for k in rows], labels[rows])
    test, true = shapes(90, 1)
    assert all((model.predict(test)[true == name] == name).mean() > 0.7 for name in model.classes_)


@pytest.mark.parametrize(("change", "option"), [(lambda x: x[::-1, ::-1], "--rotations"), (np.fliplr, "--no-flips")])
def test_erasing_the_difference_between_classes_is_reported(change, option):
    random = np.random.default_rng(0)
    pattern = np.kron(random.integers(200, size=(4, 4)), np.ones((4, 4)))
    images = [f(pattern) + random.normal(0, 15, pattern.shape) for _ in range(30) for f in (np.copy, change)]
    with pytest.warns(UserWarning, match=f"'nine' from 'six'.*{option}"):
        quick().fit(images, ["six", "nine"] * 30)


def test_no_warning_where_orientation_means_nothing():
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert quick().fit(*shapes(45, turned=False)).estimate_.accuracy > 0.8


def test_duplicates_and_groups_do_not_leak(monkeypatch):
    random = np.random.default_rng(0)
    noise, labels = random.integers(256, size=(40, 8, 8)), np.arange(40).repeat(4) % 2
    turned = [np.rot90(image, k) for image in noise for k in range(4)]
    alike = [image + random.integers(2, size=(8, 8)) for image in noise for _ in range(4)]
    model = op.TIPoolClassifier(
        backbone=nn.Sequential(nn.Flatten(), nn.Linear(64, 512)), finetune=False, random_state=0
    )
    assert op.cross_validate(model, alike, labels).accuracy < 0.75
    monkeypatch.setattr(duplicates, "MAX_COPY_DISTANCE", 0)  # From here on, only exact copies are recognised.
    assert op.cross_validate(model, alike, labels).accuracy > 0.95  # The control: near-copies on both sides.
    assert op.cross_validate(model, alike, labels, groups=np.arange(160) // 4).accuracy < 0.75
    assert op.cross_validate(model, turned, labels).accuracy < 0.75
    assert model.fit(turned, labels).estimate_.accuracy < 0.9


def test_in_scikit_learns_tools(classifier):
    images, labels = shapes(30)
    pipeline = make_pipeline(FunctionTransformer(np.sqrt), quick())
    search = GridSearchCV(pipeline, {"tipoolclassifier__transforms": [op.rotations(2), op.rotations(4)]}, cv=2)
    assert search.fit(np.stack(images).astype(float), labels).best_score_ > 0.5
    assert np.array_equal(
        pickle.loads(pickle.dumps(classifier)).predict_proba(images), classifier.predict_proba(images)
    )


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    trunk = nn.Sequential(nn.AdaptiveAvgPool2d((1, 8)), nn.Flatten())
    model = op.TIPoolClassifier(op.rotations(1), backbone=trunk, finetune=False, image_shape=(1, -1), image_size=8)
    results = check_estimator(model, on_fail=None)
    assert len(results) > 50
    assert [(result["check_name"], result["exception"]) for result in results if result["status"] == "failed"] == []


@pytest.mark.parametrize(
    ("settings", "images", "labels", "message"),
    [
        ({}, np.zeros((4, 64)), [0, 1, 0, 1], "image_shape"),
        ({}, np.zeros((4, 8, 8)), [0, 1, 0], "4 images but 3 labels"),
        ({}, np.zeros((2, 8, 8)), ["a", "a"], "one class"),
        ({}, [], [], "No images"),
        ({}, [np.zeros((8, 8, 2)), np.zeros((8, 8, 5))], [0, 1], "image 0 has 2 and image 1 has 5"),
        ({}, np.full((2, 8, 8), np.nan), [0, 1], "image 0 .* NaN"),
        ({}, np.zeros((2, 3, 32, 32)), [0, 1], "channels-first"),
        ({}, np.zeros((2, 8, 8)), [0.5, 1.5], "aren't classes"),
        ({"transforms": op.custom(torch.sqrt)}, np.arange(128).reshape(2, 8, 8), [0, 1], r"custom\(sqrt\).*negative"),
        ({"effort": "huge"}, np.zeros((2, 8, 8)), [0, 1], "effort"),
        ({"device": "cuda:99"}, np.zeros((2, 8, 8)), [0, 1], "cuda:99"),
    ],
)
def test_bad_input_is_named(settings, images, labels, message):
    with pytest.raises(op.InputError, match=message):
        quick(**settings).fit(images, labels)


def test_three_images_one_of_them_with_nan():
    images, labels = shapes(3)
    images[0] = np.where(np.eye(24), np.nan, images[0])
    model = quick().fit(images, labels)
    assert model.predict(images).tolist() == labels.tolist()
    assert model.estimate_ is None
