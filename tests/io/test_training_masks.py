import json

import numpy as np
import pytest
import tifffile
from PIL import Image
from samples import blobs, write_images

import orbitpool as op
from orbitpool.io.images.sources import Images
from orbitpool.io.masks.sources import mask_source
from orbitpool.io.masks.style import UNLABELLED
from orbitpool.io.masks.training_masks import read_training_masks

pytestmark = pytest.mark.filterwarnings("ignore:The mask value")
Y, X = np.indices((48, 60))
SPOTS = (np.hypot(Y - 12, X - 15) < 7) + 2 * (np.hypot(Y - 30, X - 40) < 9).astype(np.uint8)
CELLS = (Y % 12 != 5) & (X % 12 != 5)
BANDS = np.digitize(X, [8, 26, 44]).astype(np.uint8)


def read(masks, images=None, **options):
    images = Images([SPOTS] * len(masks) if images is None else images)
    return read_training_masks(images, mask_source(masks, images), **options)


def spelt(values, labels=SPOTS):
    return np.array(values, np.uint8)[labels]


@pytest.mark.parametrize(
    ("mask", "options", "background"),
    [
        (spelt([0, 255, 255]), {}, 0),
        (spelt([255, 0, 0]), {}, 255),
        (SPOTS == 0, {}, True),
        (spelt([255, 0, 128]), {}, 255),
        (spelt([2, 1, 3]), {}, 2),
        (spelt([250, 3, 9]), {"threshold": 128}, 255),
        (spelt([2, 0, 255]), {"unlabelled": 255}, 2),
        (spelt([[255, 255, 255], [255, 0, 0], [0, 0, 0]]), {}, [255, 255, 255]),
        (spelt([[255, 255, 255], [255, 0, 0], [0, 0, 255]]), {}, [255, 255, 255]),
        (np.hypot(Y - 24, X - 30) > 23, {}, True),
        (abs(Y - X) > 1, {}, True),
        (np.hypot(Y - 24, X - 30) < 28, {}, False),
        (CELLS, {}, False),
        ((abs(Y - 20) > 1) & (abs(X - 15) > 1) & (abs(X - 40) > 1), {}, True),
        (np.maximum(BANDS, 1) * (np.hypot(Y - 9, X - 9) > 3), {"threshold": 1}, 0),
        (BANDS, {}, None),
        (BANDS + 1, {}, None),
        (spelt([1, 2, 2]) * (abs(Y - 12) < 2), {"unlabelled": 0}, 1),
        (CELLS, {"background": 255}, True),
        (SPOTS, {"background": "none"}, None),
        (spelt([[0, 0, 0], [255, 0, 0], [0, 0, 255]]), {"background": (255, 0, 0)}, [255, 0, 0]),
    ],
)
def test_the_background(mask, options, background):
    found = read([mask], **options)
    assert (None if found.background is None else found.style.classes[found.background].tolist()) == background


def test_the_background_of_palette_masks():
    mask = Image.fromarray(spelt([2, 0, 1]))
    mask.putpalette([255, 0, 0, 0, 0, 255, 255, 255, 255])
    assert [read([mask], background=given).background for given in (None, (0, 0, 255), 0)] == [2, 1, 0]
    with pytest.raises(op.InputError, match="none of the masks' classes"):
        read([mask], background=9)


def test_a_doubtful_background_is_reported():
    with pytest.warns(UserWarning, match="--background"):
        read([CELLS])


def test_a_missing_mask_is_filled_with_the_background(tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", np.stack([SPOTS] * 2), imagej=True, metadata={"axes": "ZYX"})
    images, masks = Images([SPOTS, tmp_path / "stack.tif"]), [spelt([255, 0, 0]), None]
    assert np.array_equal(read(masks, images.items).labels, [SPOTS == 0, *np.ones((2, 48, 60))])
    assert [mask_source(masks, images).each_slice().part([k]).is_missing(0) for k in range(3)] == [False, True, True]
    with pytest.raises(op.InputError, match=r"image 1 has no mask.*--background"):
        read([BANDS, None])


@pytest.mark.parametrize("channels", [2, 3, 4, 20])
@pytest.mark.parametrize("with_background", [True, False])
@pytest.mark.parametrize("one", [np.uint8(1), np.uint8(255), np.True_, np.float32(1)])
def test_one_hot_masks(tmp_path, channels, with_background, one):
    labels = np.minimum(SPOTS, channels - with_background)
    last = (labels[..., None] == np.arange(channels) + (not with_background)) * one
    first = np.moveaxis(last, -1, 0)
    tifffile.imwrite(tmp_path / "last.tif", last, photometric="minisblack")
    tifffile.imwrite(tmp_path / "first.tif", first, photometric="minisblack", metadata={"axes": "CYX"})
    for masks in [last, first, tmp_path / "last.tif", tmp_path / "first.tif"], np.stack([first] * 2):
        found = read(masks)
        if channels == 3 and one == 255:
            assert np.array_equal(found.style.classes[found.labels[1]], last)
        else:
            assert all(np.array_equal(plane, labels) for plane in found.labels)
        assert found.background == found.labels[0][0, 0]


@pytest.mark.parametrize("axes", ["ZCYX", "CZYX", "ZYXC"])
def test_one_hot_stacks(tmp_path, axes):
    labels = np.stack([SPOTS, SPOTS[::-1]])
    one_hot = np.eye(4, dtype=np.uint8)[labels][..., 1:].transpose(["ZYXC".index(axis) for axis in axes])
    tifffile.imwrite(tmp_path / "image.tif", labels, imagej=True, metadata={"axes": "ZYX"})
    tifffile.imwrite(tmp_path / "mask.tif", one_hot, photometric="minisblack")
    assert np.array_equal(read([tmp_path / "mask.tif"], [tmp_path / "image.tif"]).labels, labels)


def test_channels_that_are_not_one_hot_are_refused():
    overlapping = np.stack([SPOTS > 0, SPOTS > 1])
    for mask in overlapping, np.moveaxis(overlapping, 0, -1), 0.1 + 0.7 * np.eye(3)[SPOTS]:
        with pytest.raises(op.InputError, match="one-hot"):
            read([mask])


def discs(numbers, *, brightness=lambda number: 160, radius=lambda number: 5, fixed=False):
    """Images and masks with a disc for each of the numbers, in random cells of a grid or always in the same."""
    random, images, masks = np.random.default_rng(0), [], []
    for present in numbers:
        image, mask = np.full(Y.shape, 60.0), np.zeros(Y.shape, np.uint8)
        for number, cell in zip(present, present if fixed else random.permutation(9), strict=False):
            disc = np.hypot(Y - 8 - 16 * (cell // 3), X - 10 - 20 * (cell % 3)) < radius(number) + random.random()
            image[disc], mask[disc] = brightness(number), number
        images.append(image + random.normal(0, 10, Y.shape))
        masks.append(mask)
    return masks, images


COUNTED = [range(1, count + 1) for count in (2, 4, 3, 1, 4, 3, 2, 3)]


@pytest.mark.parametrize("numbers", [COUNTED, [(1, 2, 3)] * 6, [(1, 2), (1,)] * 5, [range(1, 7)], [(1, 2, 3), (4, 5)]])
def test_a_few_numbered_objects_name_the_option(numbers):
    masks, images = discs(numbers)
    with pytest.raises(op.InputError, match=r"instance labels.*--threshold 1"):
        read(masks, images)
    assert read(masks, images, threshold=1).style.values == [0, 255]
    assert np.array_equal(read(masks, images, classes=np.max(masks) + 1).labels, masks)


def test_objects_that_are_numbered_by_size_are_no_classes():
    with pytest.raises(op.InputError, match="instance labels"):
        read(*discs(COUNTED, radius=lambda number: 7 - number))


@pytest.mark.parametrize(
    ("numbers", "looks"),
    [
        (COUNTED, {"brightness": lambda number: 80 + 40 * number}),
        ([(1, 2, 3)] * 2, {"brightness": lambda number: 80 + 40 * number}),
        ([(1, 2)] * 8, {"radius": lambda number: 3 * number}),
        ([(1, 2)] * 8, {"fixed": True}),
        ([(1,), (2,), (3,)] * 3, {}),
    ],
)
def test_classes_of_one_blob_each_are_classes(numbers, looks):
    masks, images = discs(numbers, **looks)
    assert np.array_equal(read(masks, images).labels, masks)


def test_nnunet_declares_its_classes_and_its_ignore_label(tmp_path):
    masks, images = discs(COUNTED)
    labels = {"background": 0, "a": 1, "b": 2, "c": 3, "ignore": 4}
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": labels, "file_ending": ".png"}))
    found = read(write_images(tmp_path / "labelsTr", masks), images)
    assert np.array_equal(found.labels, np.where(np.equal(masks, 4), UNLABELLED, masks))


def test_masks_that_are_upside_down_beside_fits_images(tmp_path):
    fits = pytest.importorskip("astropy.io.fits")
    paths = [tmp_path / f"{index}.fits" for index in range(4)]
    for path, image in zip(paths, blobs(4)[0], strict=True):
        fits.writeto(path, image)
    fitting = [op.read_image(path) > 120 for path in paths]
    flipped = [mask[::-1] for mask in fitting]
    with pytest.raises(op.InputError, match=r"row order of FITS.*--flip-masks"):
        read(flipped, paths)
    for masks, flip, expected in (fitting, None, fitting), (flipped, True, fitting), (flipped, False, flipped):
        assert all(map(np.array_equal, read(masks, paths, flip=flip).labels, expected))


def test_a_colour_mask_saved_as_planes_stays_colour(tmp_path):
    mask = np.zeros((20, 24, 3), np.uint8)
    mask[5:9] = 200, 30, 0
    tifffile.imwrite(tmp_path / "m.tif", np.moveaxis(mask, -1, 0), photometric="rgb", planarconfig="separate")
    images = Images([mask[..., 0]])
    found = read_training_masks(images, mask_source([tmp_path / "m.tif"], images))
    assert found.style.classes.tolist() == [[0, 0, 0], [200, 30, 0]]


@pytest.mark.parametrize(("declared", "classes"), [(255, [0, 1]), (0, [0, 1, 255])])
def test_a_geotiff_masks_no_data_value_is_unlabelled_unless_it_is_zero(declared, classes, tmp_path):
    mask = np.repeat(np.array([0, 0, 0, 1, 255], np.uint8), 80).reshape(20, 20)
    tifffile.imwrite(tmp_path / "m.tif", mask, metadata=None, extratags=[(42113, "s", 0, str(declared), True)])
    images = Images([mask])
    found = read_training_masks(images, mask_source([tmp_path / "m.tif"], images))
    assert found.style.classes.tolist() == classes
