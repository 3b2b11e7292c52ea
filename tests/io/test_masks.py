import numpy as np
import pytest
import tifffile
from PIL import Image
from samples import blobs, write_images
from scipy import ndimage

import orbitpool as op
from orbitpool.io.images.picture import Picture
from orbitpool.io.images.reading import read_picture
from orbitpool.io.masks.sources import mask_source
from orbitpool.io.masks.style import UNLABELLED, MaskStyle
from orbitpool.io.masks.writing import write_mask

LABELS = np.random.default_rng(0).integers(3, size=(9, 12)).astype(np.uint8)
COLOURS = np.array([(0, 0, 0), (0, 200, 9), (255, 0, 0)], np.uint8)


def with_palette(labels, colours):
    image = Image.fromarray(labels)
    image.putpalette(colours.ravel().tolist())
    return image


def read(masks, threshold=None, unlabelled=None, classes=None):
    source = mask_source(masks)
    style = MaskStyle.learn(source, threshold, unlabelled, classes)
    return style, [style.labels(source.picture(k), source.name(k))[0] for k in range(len(source))]


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize(
    "image",
    [
        Image.fromarray(LABELS > 0),
        Image.fromarray(LABELS // 2),
        Image.fromarray(LABELS * 127),
        Image.fromarray(LABELS * np.uint16(1000)),
        Image.fromarray(COLOURS[LABELS]),
        with_palette(LABELS, COLOURS),
    ],
    ids=["1-bit", "0-1", "greys", "16-bit", "colour", "palette"],
)
def test_masks_come_out_as_they_went_in(image, suffix, tmp_path):
    image.save(tmp_path / f"in{suffix}")
    style, (labels,) = read([tmp_path / f"in{suffix}"])
    write_mask(tmp_path / f"out{suffix}", labels[None], style, Picture(labels))
    before, after = (read_picture(tmp_path / f"{name}{suffix}") for name in ("in", "out"))
    assert np.array_equal(before.pixels, after.pixels)
    assert np.array_equal(before.colours(), after.colours())


def test_one_meaning_spelt_in_several_ways(tmp_path):
    binary = LABELS // 2
    _, found = read([binary, binary * 255, binary > 0, np.dstack([binary * 255] * 3)])
    assert all(np.array_equal(labels, binary) for labels in found)
    with_palette(LABELS, COLOURS).save(tmp_path / "a.png")
    with_palette(2 - LABELS, COLOURS[::-1]).save(tmp_path / "b.png")
    assert all(np.array_equal(labels, LABELS) for labels in read([tmp_path / "a.png", tmp_path / "b.png"])[1])


def test_unlabelled_values_and_colours():
    for mask, skipped in (LABELS.astype(int) - 1, -1), (COLOURS[LABELS], (0, 0, 0)), (COLOURS[LABELS], 0):
        assert np.array_equal(read([mask], unlabelled=skipped)[1][0], np.where(LABELS, LABELS - 1, UNLABELLED))


@pytest.mark.parametrize("count", [4, 20])
def test_instance_labels_name_the_option(count):
    masks = [
        ndimage.label(np.kron(np.ones((count, count + k)), [[0, 0, 0], [0, 1, 1], [0, 1, 1]]))[0] for k in range(2)
    ]
    with pytest.raises(op.InputError, match=r"instance labels.*--threshold 1"):
        read(masks)
    assert np.array_equal(read(masks, threshold=1)[1][0], masks[0] > 0)


def test_numbered_organs_can_be_confirmed_as_classes():
    masks = [np.kron(np.arange(count)[None], np.ones((3, 3), np.uint8)) for count in (8, 9)]
    with pytest.raises(op.InputError, match="--classes 9"):
        read(masks)
    assert np.array_equal(read(masks, classes=9)[1][1], masks[1])


def test_palettes_are_followed_by_colour(tmp_path):
    with_palette(LABELS, COLOURS).save(tmp_path / "a.png")
    with_palette(2 - LABELS, COLOURS[::-1]).save(tmp_path / "b.png")
    assert np.array_equal(read([tmp_path / "a.png"])[0].labels(read_picture(tmp_path / "b.png"), "b")[0], LABELS)
    assert np.array_equal(read([tmp_path / "a.png"], unlabelled=(0, 200, 9))[1][0] == UNLABELLED, LABELS == 1)


def test_an_empty_transparent_mask_is_background(tmp_path):
    drawn = [np.dstack([np.full((9, 12, 3), 255), alpha]).astype(np.uint8) for alpha in (LABELS // 2 * 255, 0 * LABELS)]
    assert np.array_equal(read(write_images(tmp_path, drawn))[1], [LABELS // 2, 0 * LABELS])


@pytest.mark.parametrize(("kind", "axes"), [("imagej", "TZYX"), ("imagej", "TYX"), ("ome", "ZTYX"), ("ome", "ZYX")])
def test_time_and_depth_stay_what_they_are(kind, axes, tmp_path):
    stack = np.tile(LABELS, (2, 3, 1, 1)[-len(axes) :])
    tifffile.imwrite(tmp_path / "in.tif", stack, photometric="minisblack", metadata={"axes": axes}, **{kind: True})
    picture = read_picture(tmp_path / "in.tif")
    write_mask(tmp_path / "out.tif", picture.pixels[..., 0], read([LABELS])[0], picture)
    with tifffile.TiffFile(tmp_path / "out.tif") as file:
        assert (file.series[0].axes, file.series[0].shape) == (axes, stack.shape)


def test_jpeg_masks_name_the_option(tmp_path):
    (mask,) = blobs(1)[1]
    Image.fromarray(mask).save(tmp_path / "mask.jpg")
    for path in tmp_path / "mask.jpg", *write_images(tmp_path, [op.read_image(tmp_path / "mask.jpg")]):
        with pytest.raises(op.InputError, match=r"JPEG.*--threshold 128"):
            read([path])
    assert np.array_equal(read([tmp_path / "mask.jpg"], threshold=128)[1][0], mask > 0)


def test_a_short_stack_of_masks_is_slices(tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", np.stack([LABELS] * 5))
    assert mask_source([tmp_path / "stack.tif"]).picture(0).pixels.shape == (5, 9, 12, 1)


def test_black_and_white_however_it_is_stored(tmp_path):
    binary = LABELS // 2
    with_palette(1 - binary, np.array([[255] * 3, [0] * 3], np.uint8)).save(tmp_path / "white first.png")
    for masks in [tmp_path / "white first.png"], [binary * 255, binary * np.uint16(65535)]:
        for threshold in None, 128:
            assert all(np.array_equal(labels, binary) for labels in read(masks, threshold)[1])


def test_masks_that_would_lose_a_class_are_refused(tmp_path):
    strokes = np.zeros((9, 12, 4), np.uint8)
    strokes[0], strokes[4] = (0, 0, 0, 255), (255, 0, 0, 255)
    with pytest.raises(op.InputError, match="black on a transparent background"):
        read(write_images(tmp_path, [strokes]))
    with pytest.raises(op.InputError, match="from 0 to 127"):
        read([COLOURS[LABELS] // 2], threshold=128)


def test_a_unit_in_latin_1_is_written_as_imagej_does(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", LABELS, imagej=True, metadata={"unit": "um"})
    (tmp_path / "in.tif").write_bytes((tmp_path / "in.tif").read_bytes().replace(b"unit=um", b"unit=\xb5m"))
    write_mask(tmp_path / "out.tif", LABELS[None], read([LABELS])[0], read_picture(tmp_path / "in.tif"))
    assert read_picture(tmp_path / "out.tif").calibration["metadata"]["unit"] == r"\u00B5m"


def test_a_white_background_at_index_0_stays_the_background(tmp_path):
    binary, ramp = LABELS // 2, np.arange(256, dtype=np.uint8)[::-1, None].repeat(3, 1)
    with_palette(binary * 255, ramp).save(tmp_path / "imagej.png")
    with_palette(binary, ramp[[0, 255]]).save(tmp_path / "short.png")
    for name in "imagej.png", "short.png":
        assert np.array_equal(read([tmp_path / name])[1][0], binary)
    assert np.array_equal(read([binary * 255])[0].labels(read_picture(tmp_path / "imagej.png"), "")[0], binary)


def test_palette_instances_are_thresholded_by_index(tmp_path):
    with_palette(LABELS, COLOURS[::-1]).save(tmp_path / "in.png")
    style, (labels,) = read([tmp_path / "in.png"], threshold=1)
    write_mask(tmp_path / "out.png", labels[None], style, Picture(labels))
    assert np.array_equal(op.read_image(tmp_path / "out.png"), (LABELS > 0) * 255)
    with pytest.raises(op.InputError, match="from 1 to 3"):
        read([LABELS + 1], threshold=1)
