import gzip
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

import orbitpool as op
from orbitpool.io.masks.large import is_large

STACK = np.random.default_rng(0).integers(1, 256, (6, 32, 32), dtype=np.uint8)
SIDE = 9000


def assert_refused_cheaply(path):
    tracemalloc.start()
    try:
        with pytest.raises(op.InputError, match=f"{path.name}.*damaged"):
            op.read_image(path)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def append_pages(path):
    for plane in STACK:
        tifffile.imwrite(path, plane, append=True)


def save_with_pillow(path):
    first, *others = map(Image.fromarray, STACK)
    first.save(path, save_all=True, append_images=others, compression="tiff_lzw")


@pytest.mark.parametrize(
    "writer",
    [
        {},
        {"metadata": None},
        {"compression": "zlib", "tile": (16, 16)},
        {"imagej": True, "metadata": {"axes": "ZYX"}},
        {"imagej": True, "metadata": {"axes": "ZYX"}, "truncate": True},
        {"ome": True, "metadata": {"axes": "ZYX"}},
        {"bigtiff": True, "byteorder": ">", "metadata": None},
        append_pages,
        save_with_pillow,
    ],
)
def test_a_stack_cut_anywhere_is_refused_or_whole(tmp_path, writer):
    path = tmp_path / "a.tif"
    writer(path) if callable(writer) else tifffile.imwrite(path, STACK, **writer)
    data = path.read_bytes()
    assert np.array_equal(op.read_image(path, channel_axis="none"), STACK)
    for length in range(5, len(data), 97):
        path.write_bytes(data[:length])
        assert not is_large(path)
        try:
            found = op.read_image(path, channel_axis="none")
        except op.InputError:
            continue
        assert np.array_equal(found, STACK)


@pytest.mark.parametrize("tags", [["TileByteCounts"], ["TileOffsets", "TileByteCounts"]])
def test_a_missing_tile_is_not_zeros(tmp_path, tags):
    tifffile.imwrite(tmp_path / "a.tif", STACK[0], tile=(16, 16), compression="zlib")
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+b") as file:
        for tag in map(file.pages.first.tags.get, tags):
            tag.overwrite((*tag.value[:3], 0))
    with pytest.raises(op.InputError, match="3 of its 4 tiles"):
        op.read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("compression", [None, "zlib", "lzw", "packbits", "zstd", "lzma", "jpeg", "png", "jpeg2000"])
@pytest.mark.parametrize("tile", [None, (384, 384)])
def test_a_tiff_that_declares_more_than_it_holds(tmp_path, compression, tile):
    noise = np.random.default_rng(0).integers(256, size=(384, 384), dtype=np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", noise, compression=compression, tile=tile, rowsperstrip=384, metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+b") as file:
        for name in "ImageWidth", "ImageLength", *(["TileWidth", "TileLength"] if tile else ["RowsPerStrip"]):
            file.pages.first.tags[name].overwrite(SIDE)
    assert_refused_cheaply(tmp_path / "a.tif")


@pytest.mark.parametrize("suffix", ["png", "bmp", "gif", "jpg", "pgm", "tga"])
def test_an_everyday_file_that_declares_more_than_it_holds(tmp_path, suffix):
    Image.fromarray(STACK[0]).save(path := tmp_path / f"a.{suffix}")
    data = bytearray(path.read_bytes())
    layout = {"png": ">II", "bmp": "<II", "gif": "<HH", "jpg": ">HH", "tga": "<HH"}.get(suffix)
    sizes = [struct.pack(layout, side, side) if layout else b"%d %d" % (side, side) for side in (32, SIDE)]
    data = data.replace(*sizes, 1)
    if suffix == "png":
        data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    assert_refused_cheaply(path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["a.fits", "a.fits.gz", "a.fits.fz"])
def test_a_fits_file_that_declares_more_than_it_holds(tmp_path, name):
    fits = pytest.importorskip("astropy.io.fits")
    unit = fits.CompImageHDU(STACK[0], tile_shape=(32, 32)) if name.endswith("fz") else fits.ImageHDU(STACK[0])
    fits.HDUList([fits.PrimaryHDU(), unit]).writeto(tmp_path / "honest.fits")
    data = (tmp_path / "honest.fits").read_bytes().replace(b"   32 ", b"%5d " % SIDE)
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    assert_refused_cheaply(tmp_path / name)


@pytest.mark.filterwarnings("ignore:.*Pillow")
def test_blank_images_at_each_codecs_best_ratio_are_read(tmp_path):
    blank = Image.new("L", (2000, 2000))
    saved = {"a.png": {"optimize": True}, "a.gif": {}, "a.tga": {"rle": True}, "a.webp": {"lossless": True}}
    saved |= {"a.jpg": {"optimize": True}, "progressive.jpg": {"progressive": True}}
    for name, options in saved.items():
        blank.save(tmp_path / name, **options)
    for name, options in {"bits.png": {}, "bits.bmp": {}, "a.pbm": {}, "fax.tif": {"compression": "group4"}}.items():
        blank.convert("1").save(tmp_path / name, **options)
    for codec in "zlib", "lzw", "packbits", "zstd", "lzma", "jpeg", "png", "lerc":
        tifffile.imwrite(tmp_path / f"{codec}.tif", np.asarray(blank), compression=codec, rowsperstrip=2000)
    for path in tmp_path.iterdir():
        assert op.read_image(path).shape[:2] == (2000, 2000)


@pytest.mark.parametrize("codec", ["RICE_1", "GZIP_1", "GZIP_2", "PLIO_1", "HCOMPRESS_1"])
def test_a_blank_compressed_fits_image_is_read(tmp_path, codec):
    fits = pytest.importorskip("astropy.io.fits")
    blank = np.zeros((1024, 1024), np.int32)
    fits.CompImageHDU(blank, compression_type=codec, tile_shape=blank.shape).writeto(tmp_path / "a.fits.fz")
    assert np.array_equal(op.read_image(tmp_path / "a.fits.fz"), blank)
