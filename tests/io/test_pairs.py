import warnings
from pathlib import Path

import pytest

import orbitpool as op


@pytest.fixture
def pair(tmp_path):
    """Make the files, each with its own content, and pair `i` with a folder. Returns the pairs and the warnings."""

    def run(names, masks="m", **options):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(Path(name).name)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            images, found = op.pair_masks(tmp_path / "i", tmp_path / masks, **options)
        short = [[path and Path(path).relative_to(tmp_path).as_posix() for path in paths] for paths in (images, found)]
        return dict(zip(*short, strict=True)), " ".join(str(warning.message) for warning in caught)

    return run


@pytest.mark.parametrize("mask", ["m/c_{}.png", "m/c_{}_0000.png", "m/c_{}_seg.png"])
def test_nnunet_names(pair, mask):
    expected = {f"i/c_{case}_0000.png": mask.format(case) for case in ("000", "001", "0000")}
    assert pair([*expected, *expected.values()]) == (expected, "")


LEFTOVERS = ["_flows.tif", "_cp_outlines.png", "_cp_output.png", "_seg.npy", "_Probabilities.tif", "_color_mask.png"]
LEFTOVERS += ["_overlay.jpg", "_preview.png", "_dP.tif"]


@pytest.mark.parametrize("mask", ["_masks.tif", "_cp_masks.png", "_Simple Segmentation.tif", "_1stHO.png"])
@pytest.mark.parametrize(("masks", "leftovers"), ["ii", "mm", "mi"])
def test_files_of_other_programs_are_neither_images_nor_masks(pair, mask, masks, leftovers):
    expected = {f"i/{stem}.tif": f"{masks}/{stem}{mask}" for stem in ("a", "a_1")}
    others = [f"{leftovers}/{stem}{ending}" for stem in ("a", "a_1") for ending in LEFTOVERS]
    found, said = pair([*expected, *expected.values(), *others], masks)
    assert found == expected
    assert "other programs made from the images (16)" in said


@pytest.mark.parametrize(
    ("image", "mask", "others"),
    [
        ("i/a.png", "m/a_masks.png", ["m/a_cp_masks.png", "m/a_watershed_mask.png"]),
        ("i/a.png", "m/a_mask.png", ["m/a.png", "i/a_cp_masks.png"]),
        ("i/a.png", "m/a_1stHO.png", ["m/a_2ndHO.png"]),
        ("i/21_training.tif", "m/21_manual1.gif", ["m/21_manual2.gif"]),
        ("i/x_1_leftImg8bit.png", "m/x_1_gtFine_labelIds.png", ["m/x_1_gtFine_color.png"]),
        ("i/a_img.tif", "i/a_masks.tif", ["i/a_flows.tif", "i/a_img_flows.tif"]),
        ("i/a.png", "m/a_color.png", ["m/a_overlay.png"]),
    ],
)
def test_the_best_of_several_masks_is_chosen(pair, image, mask, others):
    found, said = pair([image, mask, *others], mask[0])
    assert found == {image: mask}
    assert all(Path(other).name in said for other in others)


def test_an_image_that_is_named_like_a_leftover_keeps_its_own_mask(pair):
    expected = {"i/a.png": "m/a_mask.png", "i/a_color.png": "m/a_color_mask.png"}
    assert pair([*expected, *expected.values()])[0] == expected


@pytest.mark.parametrize("other", ["m/b_flows.tif", "m/b_outlines.png", "m/b_cp_masks.png"])
def test_a_leftover_never_stands_in_for_a_missing_mask(pair, other):
    with pytest.raises(op.InputError, match=r"b.png has no mask.*--missing-masks empty.*--missing-masks skip"):
        pair(["i/a.png", "i/b.png", "m/a_masks.png", other])


def test_missing_masks_can_be_empty_or_skipped(pair):
    names = ["i/a.png", "i/b.png", "m/a.png", "m/c.png"]
    found, said = pair(names, missing="empty")
    assert found == {"i/a.png": "m/a.png", "i/b.png": None}
    assert "masks that have no image" in said
    assert "c.png" in said
    found, said = pair(names, missing="skip")
    assert found == {"i/a.png": "m/a.png"}
    assert "images that have no mask (1)" in said


@pytest.mark.parametrize("folder", ["good", "OK", "line 1/Normal"])
def test_flawless_parts_need_no_mask(pair, folder):
    expected = {"i/dent/000.png": "m/dent/000_mask.png", f"i/{folder}/000.png": None}
    assert pair([*expected, "m/dent/000_mask.png"]) == (expected, "")


@pytest.mark.parametrize("mask", ["m/good/1.png", "m/good_masks/2.png"])
def test_a_good_folder_that_has_masks_needs_them_all(pair, mask):
    with pytest.raises(op.InputError, match="--missing-masks"):
        pair(["i/dent/0.png", "m/dent/0.png", "i/good/1.png", "i/good/2.png", mask])
