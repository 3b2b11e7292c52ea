import numpy as np
import pytest
import tifffile

import orbitpool as op
from orbitpool.io.images.pixels import PixelFormat
from orbitpool.io.images.reading import read_picture
from orbitpool.io.images.sources import Images
from orbitpool.io.masks.style import MaskStyle
from orbitpool.io.masks.writing import write_mask, write_probabilities

rasterio = pytest.importorskip("rasterio")
BANDS = np.random.default_rng(0).integers(1, 200, (20, 32, 48))
PLACE = {"crs": "EPSG:32631", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)}
INSIDE = np.arange(48) >= 7


def write(path, bands, dtype="uint8", **options):
    count, height, width = bands.shape
    with rasterio.open(path, "w", "GTiff", width, height, count, dtype=dtype, **PLACE | options) as file:
        file.write(bands.astype(dtype))
    return path


@pytest.mark.parametrize("interleave", ["pixel", "band"])
@pytest.mark.parametrize("count", [2, 3, 4, 5, 20])
def test_every_band_is_a_channel_with_no_option(tmp_path, count, interleave):
    path = write(tmp_path / "a.tif", BANDS[:count], interleave=interleave)
    assert np.array_equal(Images([path], grey=True)[0], np.dstack(BANDS[:count]))
    assert np.array_equal(op.read_image(path, channel_axis="never"), np.dstack(BANDS[:count]))


@pytest.mark.parametrize("count", [5, 20])
def test_georeferenced_pages_are_bands(tmp_path, count):
    tifffile.imwrite(tmp_path / "a.tif", BANDS[:count], extratags=[(33550, "d", 3, (1, 1, 0))])
    assert np.array_equal(op.read_image(tmp_path / "a.tif"), np.dstack(BANDS[:count]))


def test_near_infrared_at_the_edge_of_a_scene_and_true_opacity(tmp_path):
    infrared = BANDS[:4] * (np.arange(48) > 44)
    infrared[3, 0, -1] = 255
    opacity = np.concatenate([BANDS[:3], np.broadcast_to(255 * INSIDE, (1, 32, 48))])
    named = {"infrared": infrared, "opacity": opacity, "blank": 0 * opacity}
    edge, cut_out, blank = (Images([write(tmp_path / f"{name}.tif", bands)])[0] for name, bands in named.items())
    assert np.array_equal(edge, np.dstack(infrared))
    assert np.array_equal(cut_out, np.dstack(np.where(INSIDE, BANDS[:3], 255)))
    for image in edge, cut_out:
        assert PixelFormat.common_to([("a", image), ("b", blank)]).conform(blank, "b").shape == image.shape


def with_medians(bands):
    return np.dstack([np.where(INSIDE, band, np.median(band[:, INSIDE])) for band in bands])


@pytest.mark.parametrize(
    ("dtype", "value"), [("uint8", 0), ("uint16", 65535), ("int16", -9999), ("float32", -9999.9), ("float64", np.nan)]
)
def test_no_data_takes_the_median_and_the_dtype_stays(tmp_path, dtype, value):
    path = write(tmp_path / "a.tif", np.where(INSIDE, 2 * (BANDS[:3] // 2 + 1), value), dtype, nodata=value)
    image = Images([path], channels=[2, 0])[0]
    assert image.dtype == dtype
    assert np.array_equal(
        PixelFormat.common_to([("a", image)]).conform(image, "a"), with_medians(2 * (BANDS[[2, 0]] // 2 + 1))
    )
    assert np.array_equal(read_picture(path).pixels[0, 0, 0], np.full(3, value, dtype), equal_nan=True)


def test_a_colour_with_one_band_at_the_no_data_value_is_data(tmp_path):
    bands = BANDS[:3] * np.array([0, 1, 1])[:, None, None]
    assert np.array_equal(Images([write(tmp_path / "a.tif", bands, nodata=0)])[0], np.dstack(bands))


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_mask_band_marks_missing_pixels_and_overviews_are_not_images(tmp_path):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.open(write(tmp_path / "a.tif", BANDS[:1]), "r+") as file:
        file.write_mask(np.tile(INSIDE, (32, 1)))
        file.build_overviews([2, 4])
    assert np.array_equal(Images([tmp_path / "a.tif"])[0], with_medians(BANDS[:1]).round())


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("options", [{}, {"nodata": 7}, {"crs": None, "transform": None}])
@pytest.mark.parametrize("layout", [{"blockysize": 16}, {"tiled": True, "blockxsize": 16, "blockysize": 16}])
def test_sparse_files_read_as_in_gdal(tmp_path, options, layout):
    bands = BANDS[:1].copy()
    bands[:, :16] = options.get("nodata", 0)
    path = write(tmp_path / "a.tif", bands, sparse_ok=True, **options, **layout)
    with tifffile.TiffFile(path) as file:
        assert file.pages.first.databytecounts[0] == 0
    assert np.array_equal(op.read_image(path), bands[0])


@pytest.mark.parametrize(
    "place", [PLACE, {"crs": "+proj=laea +lat_0=12.5 +lon_0=3", "transform": rasterio.Affine(3, 1, 50, 1, -3, 90)}]
)
def test_masks_and_probabilities_keep_the_georeference(tmp_path, place):
    source = read_picture(write(tmp_path / "a.tif", BANDS[:3], nodata=0, **place))
    labels = BANDS[:1] % 2
    write_mask(tmp_path / "mask.tif", labels, MaskStyle(values=[0, 1], dtype="|u1"), source)
    write_probabilities(tmp_path / "maps.tif", np.eye(2, dtype=np.float32)[labels], source)
    for name, expected in ("mask.tif", labels), ("maps.tif", [1 - labels[0], labels[0]]):
        with rasterio.open(tmp_path / "a.tif") as image, rasterio.open(tmp_path / name) as file:
            assert (file.crs, file.transform, file.nodata) == (image.crs, image.transform, None)
            assert np.array_equal(file.read(), expected)
        assert np.array_equal(Images([tmp_path / name])[0], np.dstack(expected))


@pytest.mark.parametrize("codec", ["deflate", "lzw", "zstd", "lzma", "packbits", "lerc"])
def test_a_large_blank_raster_is_not_taken_for_a_false_header(tmp_path, codec):
    path = write(tmp_path / "a.tif", np.ones((1, 1500, 1500)), "float64", compress=codec, blockysize=1500)
    assert (op.read_image(path) == 1).all()


def test_a_masked_array_is_read_as_its_file_is(tmp_path):
    path = write(tmp_path / "a.tif", np.where(INSIDE, BANDS[:1], -9999), "int16", nodata=-9999)
    with rasterio.open(path) as file:
        masked = file.read(masked=True)
    for given in [masked[0]], masked:
        assert np.array_equal(Images(given)[0], Images([path])[0])


def test_the_mask_of_a_jpeg_2000_keeps_its_georeference(segmenter, tmp_path):
    for name, place in {"mapped": PLACE, "plain": {}}.items():
        with rasterio.open(tmp_path / f"{name}.jp2", "w", "JP2OpenJPEG", 48, 32, 1, dtype="uint8", **place) as file:
            file.write(BANDS[:1].astype("uint8"))
    assert op.segment_to_folder(segmenter, sorted(tmp_path.glob("*.jp2")), tmp_path / "out", probabilities=True) == []
    assert (tmp_path / "out/plain.png").exists()
    for name in "mapped.tif", "mapped_probabilities.tif":
        with rasterio.open(tmp_path / "out" / name) as file:
            assert (file.crs, file.transform) == (PLACE["crs"], PLACE["transform"])
