import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import blobs, turns
from seeded_models import FIXTURES
from sklearn.base import clone

import orbitpool as op
from orbitpool.io.models.migrations import MIGRATIONS
from orbitpool.io.models.tensor_file import read_metadata
from orbitpool.targets.masks import foreground_dice


def quick(*transforms, **settings):
    return op.TIPoolSegmenter(*transforms, effort="quick", random_state=0, **settings)


def test_it_learns_from_mixed_sizes_and_answers_in_the_masks_values(segmenter):
    images, masks = blobs(4, 1)
    assert segmenter.score(images, masks) > 0.9
    assert np.unique(segmenter.predict(images)[0]).tolist() == [0, 255]
    assert segmenter.predict_proba(np.stack(images[:1])).shape == (1, *images[0].shape, 2)
    assert clone(segmenter).get_params() == segmenter.get_params()


@given(height=st.integers(9, 60), width=st.integers(9, 60))
def test_probabilities_turn_with_the_image(segmenter, height, width):
    (image,), _ = blobs(1, shape=(height, width))
    found = segmenter.predict_proba(turns(image))
    assert max(np.abs(got - want).max() for got, want in zip(found, turns(found[0]), strict=True)) < 1e-4


def test_tiles_agree_with_the_whole(segmenter):
    images, _ = blobs(1, shape=(231, 310))
    tiled = copy.copy(segmenter).set_params(tile_size=100)
    assert any(any(tile.margins) for tile in tiled.tiles(231, 310))
    assert np.abs(tiled.predict_proba(images)[0] - segmenter.predict_proba(images)[0]).max() < 1e-4


def test_scribbles_under_rotations_off_the_grid():
    images, masks = blobs(6)
    strokes = [np.where(np.arange(len(mask))[:, None] % 12 == 5, mask, 7) for mask in masks]
    model = quick(op.rotations(3), unlabelled=7).fit(images, strokes)
    assert model.classes_.tolist() == [0, 255]
    assert model.score(*blobs(4, 1)) > 0.85


def test_rare_foreground():
    images, masks = blobs(4, shape=(64, 64), radius=2)
    assert np.mean(masks) / 255 < 0.01
    assert quick().fit(images, masks).score(*blobs(4, 1, shape=(64, 64), radius=2)) > 0.8


def test_a_custom_function_is_passed_again_to_load(tmp_path):
    phi = op.custom(lambda x: x.roll(3, -1), inverse=lambda x: x.roll(-3, -1))
    images, masks = blobs(3, shape=(32, 32))
    model = quick(phi).fit(images, masks)
    model.save(tmp_path / "model")
    assert op.load(tmp_path / "model", transforms=phi).score(images, masks) == model.score(images, masks) > 0.85
    with pytest.raises(op.InputError, match="whole images"):
        model.set_params(tile_size=16).predict(images)


def test_a_mask_of_the_wrong_size_is_named():
    images, masks = blobs(2, shape=(20, 30))
    with pytest.raises(op.InputError, match="mask image 1 is 30 × 20, but image 1 is 20 × 30"):
        quick().fit(images, [masks[0], masks[1].T])


def test_dice_leaves_out_the_given_background():
    confusion = np.array([[0, 10], [0, 90]])
    assert [foreground_dice(confusion, k) for k in (0, 1, None)] == pytest.approx([18 / 19, 0, 9 / 19])


def test_strokes_of_black_objects_on_white_are_scored_on_the_objects(tmp_path):
    images, masks = blobs(4, shape=(32, 32), radius=4)
    masks = [255 - mask for mask in masks]
    strokes = [np.where(np.arange(32)[:, None] % 4 == 1, mask, 7) for mask in masks]
    quick(unlabelled=7).fit(images, strokes).save(tmp_path / "model")
    model, blank = op.load(tmp_path / "model"), [np.full((32, 32), 60, np.uint8)] * 4
    assert model.background_ == 1
    assert model.score(blank, masks) == 0
    assert model.confusions(blank[:1], [None]).tolist() == [[[0, 0], [0, 1024]]]
    assert op.report.plot_turning(model, blank[0]).axes[-1].lines[0].get_ydata().max() < 0.2
    errors = op.report.plot_overlay(model, blank[0], masks[0]).axes[2].images[-1].get_array()
    assert (errors[masks[0] == 0] == op.report.sheets.MISSED).all()
    assert model.set_params(background=0).score(blank, masks) > 0.9
    with pytest.raises(op.InputError, match="nothing can be scored"):
        model.score(blank[:1], [np.full((32, 32), 7)])


@pytest.mark.parametrize(("counts", "background"), [([90, 10], 0), ([22, 78], 0), ([5, 95], 1)])
def test_a_format_1_model_has_the_background_that_its_counts_suggest(counts, background):
    header = read_metadata(FIXTURES / "format-1-segmenter.safetensors")
    header["fitted"]["counts"] = counts
    MIGRATIONS[1](header)
    assert header["fitted"]["target"]["background"] == background


def test_missing_masks_are_background_in_scores_and_pictures(segmenter, tmp_path):
    images, (mask, _) = blobs(2, 1, shape=(32, 32))
    assert op.evaluate(segmenter, images, [mask, None]) == op.evaluate(segmenter, images, [mask, 0 * mask])
    assert len(op.report.plot_overlay(segmenter, images[1], [None]).axes) == 3
    op.report.write_report(segmenter, images, [mask, None], tmp_path / "report.html")


def test_the_baseline_is_the_dice_of_the_best_constant_mask(segmenter):
    images, masks = blobs(2, 1)
    share = np.concatenate([mask.ravel() > 0 for mask in masks]).mean()
    assert op.evaluate(segmenter, images, masks)["baseline"] == pytest.approx(2 * share / (1 + share))
