import json
import struct
import sys
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageOps
from samples import SHARED, needs_shared, python

import orbitpool as op
from orbitpool.io.datasets.folders import find_images
from orbitpool.io.images.pixels import PixelFormat
from orbitpool.io.images.reading import files_of
from orbitpool.io.images.sources import Images

RANDOM = np.random.default_rng(0)
DEEP = RANDOM.integers(2**16, size=(20, 30, 3), dtype=np.uint16)
RGB = (DEEP >> 8).astype(np.uint8)


@needs_shared
@pytest.mark.parametrize(
    ("name", "shape", "dtype"),
    [
        ("gray16_le.tif", (64, 64), "uint16"),
        ("gray16.png", (32, 32), "uint16"),
        ("microscope_fluorescence.png", (1040, 1392), "uint16"),
        ("rgb16.tiff", (40, 100, 3), "uint16"),
        ("gray_float32.tiff", (128, 128), "float32"),
        ("seven_channel.tif", (72, 128, 7), "float32"),
        ("multichannel.ome.tif", (167, 439, 3), "int8"),
        ("zstack.ome.tif", (5, 167, 439), "int8"),
        ("imagej_hyperstack.tif", (12, 32, 32, 6), "uint8"),
        ("imagej_2ch.tif", (5, 15, 6, 2), "uint8"),
        ("multipage_mri_packbits.tif", (27, 128, 128, 3), "uint8"),
        ("exif_orientation_6.jpg", (450, 600, 3), "uint8"),
        ("m13.fits", (300, 300), "int16"),
        ("cmyk.jpg", (100, 100, 3), "uint8"),
        ("palette.gif", (128, 128, 3), "uint8"),
        ("palette_alpha.png", (150, 162, 3), "uint8"),
        ("bilevel.tif", (378, 504), "bool"),
        ("rgb_lzw.tif", (128, 128, 3), "uint8"),
    ],
)
def test_files_from_other_programs(name, shape, dtype):
    image = op.read_image(SHARED / "formats" / name)
    assert (image.shape, image.dtype) == (shape, dtype)
    if name in ("bilevel.tif", "rgb_lzw.tif", "gray16_le.tif"):
        assert np.array_equal(image, Image.open(SHARED / "formats" / name))


def test_16_bit_png_keeps_its_low_byte(tmp_path):
    for pixels in DEEP, DEEP[..., 0].copy():
        (tmp_path / "deep.PNG").write_bytes(imagecodecs.png_encode(pixels))
        assert np.array_equal(op.read_image(tmp_path / "deep.PNG"), pixels)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(orientation, tmp_path):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(RGB).save(tmp_path / "photo.jpg", exif=exif)
    assert np.array_equal(
        op.read_image(tmp_path / "photo.jpg"), ImageOps.exif_transpose(Image.open(tmp_path / "photo.jpg"))
    )


def test_channels_or_slices(tmp_path):
    planes, path = RANDOM.random((5, 20, 30), np.float32), tmp_path / "five.tif"
    for axes, expected in ("CYX", planes.transpose(1, 2, 0)), ("ZYX", planes):
        tifffile.imwrite(path, planes, imagej=True, metadata={"axes": axes})
        assert np.array_equal(op.read_image(path), expected)
    tifffile.imwrite(path, planes)
    with pytest.raises(op.InputError, match=r"five.tif.*--channel-axis"):
        op.read_image(path)
    assert np.array_equal(op.read_image(path, channel_axis="none"), planes)
    assert np.array_equal(Images([path], channel_axis=0, channels=[3, 1])[0], planes[[3, 1]].transpose(1, 2, 0))
    with pytest.raises(op.InputError, match=r"stack of 5 slices.*--projection"):
        Images([path], channel_axis="none")[0]
    assert np.array_equal(Images([path], channel_axis="none", projection="max")[0][..., 0], planes.max(0))


def test_a_fourth_channel_is_data_unless_the_file_calls_it_opacity(tmp_path):
    four = np.dstack([RGB, np.where(np.eye(20, 30), 0, 255).astype(np.uint8)])
    tifffile.imwrite(tmp_path / "four.tif", four)
    Image.fromarray(four).save(tmp_path / "alpha.png")
    images = Images([tmp_path / "four.tif", tmp_path / "alpha.png"])
    assert np.array_equal(images[0], four)
    assert np.array_equal(images[1], np.where(four[..., 3:], RGB, 255))


def test_pages_of_different_sizes_are_not_a_stack(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "two.tif", append_images=[Image.fromarray(RGB[:7])], save_all=True)
    with pytest.warns(UserWarning, match="only the first"):
        assert np.array_equal(op.read_image(tmp_path / "two.tif"), RGB)


def test_a_viewers_tint_is_not_colour(tmp_path):
    blue = np.outer([0, 0, 257], np.arange(256)).astype(np.uint16)
    tifffile.imwrite(tmp_path / "dapi.tif", RGB[..., 0], imagej=True, colormap=blue)
    assert np.array_equal(op.read_image(tmp_path / "dapi.tif"), RGB[..., 0])


def test_a_half_copied_stack_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "z.tif", np.zeros((9, 50, 50), np.uint8), imagej=True, metadata={"axes": "ZYX"})
    (tmp_path / "z.tif").write_bytes((tmp_path / "z.tif").read_bytes()[:9000])
    with pytest.raises(op.InputError, match="cut short"):
        op.read_image(tmp_path / "z.tif")


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [("a.png", b"", "empty"), ("a.tif", b"text", "damaged"), ("a.czi", b"x", "OME-TIFF")],
)
def test_unreadable_files_are_named(tmp_path, name, contents, message):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(op.InputError, match=f"{name}.*{message}"):
        op.read_image(tmp_path / name)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits on memory and time")
def test_oversized_files_are_refused_under_a_cap_on_memory_and_time(tmp_path):
    Image.new("L", (1, 1)).save(tmp_path / "huge.png")
    png = bytearray((tmp_path / "huge.png").read_bytes())
    png[16:24] = struct.pack(">II", 100_000, 100_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "huge.png").write_bytes(png)
    tifffile.imwrite(tmp_path / "huge.tif", np.zeros((8, 8), np.uint8), metadata=None)
    with tifffile.TiffFile(tmp_path / "huge.tif", mode="r+b") as file:
        for tag in "ImageWidth", "ImageLength", "RowsPerStrip":
            file.pages.first.tags[tag].overwrite(100_000)
    code = """
import resource, sys, orbitpool as op
read = op.read_image
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
for path in sys.argv[1:]:
    try: read(path)
    except op.InputError as error: print(error)
"""
    png_message, tiff_message = python("-c", code, tmp_path / "huge.png", tmp_path / "huge.tif").stdout.splitlines()
    assert "too many pixels" in png_message
    assert "the limit is" in tiff_message


def test_depths_and_colour_modes_meet_on_one_scale():
    grey = RGB[..., :1]
    pixels = PixelFormat.common_to([("a", grey), ("b", DEEP), ("c", np.dstack([RGB, np.full_like(grey, 255)]))])
    assert np.array_equal(pixels.conform(grey, "a"), grey.repeat(3, -1) * 257.0)
    assert np.array_equal(pixels.conform(DEEP, "b"), DEEP)
    with pytest.raises(op.InputError, match="eight is 8-bit but the training images are 16-bit"):
        PixelFormat.common_to([("twelve", DEEP >> 4)]).conform(RGB, "eight")
    with pytest.raises(op.InputError, match="one scale"):
        PixelFormat.common_to([("eight", RGB)]).conform(RGB / 255, "fractions")


@pytest.mark.parametrize("name", ["palette.png", "palette.gif", "keyed.png"])
def test_transparency_without_a_channel_is_laid_over_white(tmp_path, name):
    drawn = np.eye(20, 30, dtype=np.uint8)
    image = Image.fromarray(drawn)
    image.putpalette([0, 0, 0, 200, 30, 60])
    image, clear = (image.convert("RGB"), (0, 0, 0)) if name == "keyed.png" else (image, 0)
    image.save(tmp_path / name, transparency=clear)
    with Image.open(tmp_path / name) as opened:
        for _, found in Images([tmp_path / name, opened, opened.convert("RGBA")]).read():
            assert np.array_equal(found, np.where(drawn[..., None], (200, 30, 60), 255))


def test_deep_colour_in_other_formats(tmp_path):
    (tmp_path / "a.jp2").write_bytes(imagecodecs.jpeg2k_encode(DEEP, level=0))
    (tmp_path / "a.ppm").write_bytes(b"P6 30 20 65535\n" + DEEP.astype(">u2").tobytes())
    (tmp_path / "a.pgm").write_bytes(b"P5 30 20 4095\n" + (DEEP[..., 0] >> 4).astype(">u2").tobytes())
    for name, expected in ("a.jp2", DEEP), ("a.ppm", DEEP), ("a.pgm", DEEP[..., 0] >> 4):
        assert np.array_equal(op.read_image(tmp_path / name), expected)


@pytest.mark.parametrize(("mode", "name"), [("LAB", "a.tif"), ("YCbCr", "a.tif"), ("RGB", "a.tga"), ("RGB", "a.j2k")])
def test_other_colour_spaces_and_suffixes(tmp_path, mode, name):
    Image.new("RGB", (30, 20), (200, 30, 60)).convert(mode).save(tmp_path / name)
    (path,) = find_images([tmp_path])
    assert np.allclose(op.read_image(path), (200, 30, 60), atol=4)


def test_an_axis_of_one_is_not_ambiguous(tmp_path):
    for stored in RGB[..., :1], RGB[None, ..., 0]:
        tifffile.imwrite(tmp_path / "a.tif", stored)
        for axis in None, "never":
            assert np.array_equal(op.read_image(tmp_path / "a.tif", channel_axis=axis), RGB[..., 0])
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((16, 16, 5), np.uint8), photometric="minisblack")
    with pytest.raises(op.InputError, match="--channel-axis 2"):
        op.read_image(tmp_path / "a.tif")


@pytest.mark.parametrize(("shape", "message"), [((24, 24, 3), "single image"), ((2, 5, 32, 32), "channels-first")])
def test_arrays_with_their_axes_mistaken(shape, message):
    with pytest.raises(op.InputError, match=message):
        Images(np.zeros(shape))[0]


def test_floats_on_another_scale_are_refused_and_measured_ones_are_not():
    unit, byte, wide = RGB / 255, RGB * 1.0, RGB.astype(np.int32) * 257
    for trained, given in (unit, byte), (byte, unit), (byte, wide.astype(np.uint16)), (RGB, wide):
        with pytest.raises(op.InputError, match="one scale"):
            PixelFormat.common_to([("a", trained)]).conform(given, "b")
    with pytest.raises(op.InputError, match=r"a has values up to 1.*b up to 255"):
        PixelFormat.common_to([("a", unit), ("b", byte)])
    fluxes = PixelFormat.common_to([("faint", unit / 500), ("bright", unit * 40)])
    for image in unit, byte * 100:
        assert np.allclose(fluxes.conform(image, "source"), image)


def test_missing_pixels_take_the_median():
    image = np.array([1, 2, 3, np.nan, np.finfo(np.float32).min], np.float32).reshape(1, 5, 1)
    assert PixelFormat.common_to([("a", image)]).conform(image, "a").ravel().tolist() == [1, 2, 3, 2, 2]


@pytest.mark.parametrize("count", [3, 4])
def test_planes_that_tifffile_tags_as_colour(tmp_path, count):
    planes, path = RANDOM.integers(256, size=(count, 20, 30), dtype=np.uint8), tmp_path / "a.tif"
    tifffile.imwrite(path, planes, photometric="rgb", planarconfig="separate")
    for axis in "none", "never":
        assert np.array_equal(op.read_image(path, channel_axis=axis), planes)
    for images in Images([path]), Images([path], channel_axis=0, grey=True):
        assert np.array_equal(images[0], planes.transpose(1, 2, 0))
    with pytest.raises(op.InputError, match=r"a.tif.*colours or slices.*--channel-axis none"):
        Images([path], grey=True)[0]


def test_masks_with_their_channels_last_keep_them(tmp_path):
    five = np.dstack([RGB, RGB[..., :2]])
    for pixels, options in (RGB, {}), (five, {}), (five, {"metadata": {"axes": "YXC"}}):
        tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
        assert np.array_equal(op.read_image(tmp_path / "a.tif", channel_axis="never"), pixels)


def test_a_qptiff_is_found_and_read(tmp_path):
    tifffile.imwrite(tmp_path / "slide.qptiff", RGB)
    (path,) = find_images([tmp_path])
    assert np.array_equal(op.read_image(path), RGB)


@pytest.mark.parametrize("bits", [10, 12])
def test_deep_avif_keeps_its_bits(tmp_path, bits):
    deep = DEEP >> (16 - bits)
    for pixels in deep, deep[..., 0].copy():
        (tmp_path / "a.avif").write_bytes(imagecodecs.avif_encode(pixels, level=100, bitspersample=bits, speed=10))
        assert np.array_equal(op.read_image(tmp_path / "a.avif"), pixels)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_a_pillow_image_in_memory_is_as_upright_as_its_file(tmp_path, name):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(RGB).save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / name) as opened:
        images = Images([tmp_path / name, opened])
        assert images[0].shape == (30, 20, 3)
        assert np.array_equal(images[0], images[1])
        assert [images.files(0), images.files(1)] == [[tmp_path / name], []]


def test_an_image_folder_is_read_from_its_files(tmp_path):
    datasets = pytest.importorskip("torchvision.datasets")
    for number in range(3):
        (tmp_path / str(number)).mkdir()
        Image.fromarray(DEEP[..., number]).save(tmp_path / str(number) / "a.png")
    folder, subset = datasets.ImageFolder(tmp_path), torch.utils.data.Subset
    for dataset, order in (folder, [0, 1, 2]), (subset(subset(folder + folder, [5, 1, 0]), [2, 0]), [0, 2]):
        assert np.array_equal(np.dstack([image for _, image in Images(dataset).read()]), DEEP[..., order])
    with pytest.warns(UserWarning, match="without its transform"):
        Images(datasets.ImageFolder(tmp_path, transform=np.asarray))


def test_images_paired_with_their_labels():
    tensors = torch.from_numpy(RGB).permute(2, 0, 1)[None]
    for pairs in torch.utils.data.TensorDataset(tensors, torch.zeros(1)), [(Image.fromarray(RGB), 0)], [(RGB, "a")]:
        assert np.array_equal(Images(pairs)[0], RGB)


@pytest.mark.parametrize("shape", [(3, 16, 16), (1, 8, 12), (6, 10, 10)])
def test_small_tensors_that_look_channels_first_need_the_option(shape):
    batch = torch.rand(2, *shape)
    with pytest.raises(op.InputError, match=r"channels-first.*channel_axis"):
        Images(batch)[0]
    assert np.array_equal(Images(batch, channel_axis=0)[0], batch[0].permute(1, 2, 0))
    assert np.array_equal(Images(batch, channel_axis=-1)[0], batch[0])


def write_channels(folder):
    folder.mkdir()
    paths = [folder / f"case_7_{number:04}.png" for number in range(3)]
    for number, path in enumerate(paths):
        Image.fromarray(RGB[..., number]).save(path)
    return paths


def test_nnunet_channel_files_are_one_image(tmp_path):
    paths = write_channels(tmp_path / "imagesTr")
    for path in paths:
        assert files_of(path) == paths
        assert np.array_equal(op.read_image(path), RGB)
    (tmp_path / "dataset.json").write_text(json.dumps({"channel_names": {"0": "R", "1": "G", "2": "B"}}))
    paths[2].unlink()
    assert files_of(paths[1]) == paths[:2]
    with pytest.raises(op.InputError, match=r"case_7_0002.png.*no such file"):
        op.read_image(paths[0])
    Image.fromarray(RGB).save(colour := tmp_path / "imagesTr" / "colour_0000.png")
    assert files_of(colour) == [colour]
    assert np.array_equal(op.read_image(colour), RGB)


def test_numbered_frames_are_not_channels(tmp_path):
    write_channels(tmp_path / "labelsTr")
    for path in write_channels(tmp_path / "film") + write_channels(tmp_path / "imagesTr"):
        assert files_of(path) == [path]
        assert op.read_image(path).shape == (20, 30)
