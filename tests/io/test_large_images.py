"""The tiled reader and writer against the ordinary ones."""

import numpy as np
import pytest
import tifffile
from PIL import Image

import orbitpool as op
from orbitpool.io.images.missing import medians, medians_of_tiles
from orbitpool.io.images.picture import Picture
from orbitpool.io.images.pixels import PixelFormat
from orbitpool.io.images.reading import read_picture
from orbitpool.io.images.sources import Images
from orbitpool.io.masks import large
from orbitpool.io.masks.style import MaskStyle
from orbitpool.io.masks.writing import stored_classes, write_mask, write_probabilities

zarr = pytest.importorskip("zarr")
RANDOM = np.random.default_rng(0)
RGB = RANDOM.integers(1, 256, (40, 50, 3), dtype=np.uint8)
GREY, LEFT = RGB[..., 0], np.arange(50) < 35
PLANES = RANDOM.integers(256, size=(2, 3, 40, 50), dtype=np.uint8)
GEO = [(33550, "d", 3, (10, 10, 0)), (33922, "d", 6, (0, 0, 0, 500, 400, 0))]
ALPHA = {"photometric": "rgb", "extrasamples": [2], "metadata": None}
FORMATS = [
    PixelFormat(channels=channels, depth=depth, peak=peak)
    for channels, depth, peak in [(1, 8, 255), (3, 16, 60_000), (4, 8, 255), (1, 0, 1)]
]
STYLES = [
    MaskStyle(values=[0, 255], dtype="|u1"),
    MaskStyle(values=[-1, 70_000], dtype="<i8"),
    MaskStyle(values=[0, 0.5], dtype="<f8"),
    MaskStyle(values=[0, 0xFF8000], dtype="|u1", colour=True),
    MaskStyle(values=[0, 1], dtype="|u1", palette=[(0, 0, 0), (255, 0, 0)]),
]


def no_data(value):
    return {"extratags": [*GEO, (42113, "s", 0, str(value))]}


def with_band(band):
    return np.dstack([RGB, np.broadcast_to(band, GREY.shape).astype(np.uint8)])


TIFFS = {f"orientation {k}": (GREY, {"extratags": [(274, "H", 1, k)]}) for k in range(1, 9)} | {
    "bits": (GREY > 99, {"photometric": "miniswhite", "metadata": None}),
    "planar": (PLANES[0], {"photometric": "rgb", "planarconfig": "separate", "metadata": None}),
    "three planes": (PLANES[0], {"photometric": "rgb", "planarconfig": "separate"}),
    "jpeg": (RGB, {"compression": "jpeg"}),
    "cmyk": (with_band(GREY // 2), {"photometric": "separated"}),
    "palette": (GREY, {"colormap": RANDOM.integers(2**16, size=(3, 256), dtype=np.uint16)}),
    "clear tiles": (with_band(255 * LEFT), ALPHA),
    "unused alpha": (with_band(0), ALPHA),
    "infrared": (with_band(GREY * LEFT), ALPHA | {"extratags": GEO}),
    "opaque in one tile": (with_band(255 * LEFT), {"photometric": "rgb"}),
    "stretched": (GREY * np.uint16(257) * LEFT, {}),
    "bright in one corner": (np.where(LEFT, GREY, GREY * np.uint16(200)), {}),
    "twelve bits": (GREY * np.uint16(16), {}),
    "fractions": (GREY / 255, {}),
    "nan": (np.where(LEFT[:, None], np.nan, RGB - 99.5), {"photometric": "rgb"}),
    "only nan": (GREY * np.nan, {}),
    "no data": (np.where(LEFT, -9999, GREY.astype(np.int16)), no_data(-9999)),
    "no colour": (RGB * LEFT[:, None], no_data(0)),
    "hyperstack": (PLANES, {"ome": True, "photometric": "minisblack", "metadata": {"axes": "ZCYX"}}),
}


@pytest.fixture(autouse=True)
def _small_tiles(monkeypatch):
    monkeypatch.setattr(large, "TILE", 32)


def read_tiled(path, pixels, channels=None):
    with large.LargeImage(path, channels, None) as image:
        rows, columns = [slice(0, 9), slice(9, image.height)], [slice(0, 33), slice(33, image.width)]
        readers = [image.reader(plane, pixels) for plane in range(image.slices)]
        return np.array([np.vstack([np.hstack([read(y, x) for x in columns]) for y in rows]) for read in readers])


def write_tiled(source, target, labels, style):
    with large.LargeImage(source, None, None) as image:
        tiles = (
            plane[y : y + 32, x : x + 32] for plane in stored_classes(style)[labels] for y in (0, 32) for x in (0, 32)
        )
        image.write_like(target, tiles, style)


@pytest.mark.parametrize("kind", TIFFS)
def test_tiles_equal_the_whole_image_or_both_are_refused(tmp_path, kind):
    path, (stored, options) = tmp_path / "a.tif", TIFFS[kind]
    tifffile.imwrite(path, stored, tile=(32, 32), **options)
    for pixels, channels in [(pixels, None) for pixels in FORMATS] + [(FORMATS[0], [1])]:
        try:
            planes = Images([path], channels=channels, grey=pixels.channels == 1).slices(0)
            expected = [pixels.conform(plane, str(path)) for plane in planes]
        except op.InputError as error:
            expected = str(error)
        try:
            assert np.allclose(read_tiled(path, pixels, channels), expected, rtol=1e-6)
        except op.InputError as error:
            assert str(error) == expected  # noqa: PT017


@pytest.mark.parametrize("count", [1, 2, 101, 1000])
def test_medians_over_tiles_are_exact(count):
    values = (RANDOM.normal(size=(1, count, 3)) * [1, 1e-3, 1e6] + [0, 5, 0]).astype(np.float32)
    missing = (RANDOM.random(values.shape) < 0.3) & (np.arange(count) > 0)[:, None]
    tiles = [(values[:, k : k + 300], missing[:, k : k + 300]) for k in range(0, count, 300)]
    assert np.array_equal(medians_of_tiles(lambda: tiles, "a"), medians(values, missing, "a"))


IMAGEJ = tifffile.imagej_description(PLANES.shape, axes="TZYX", unit="um", spacing=2.5, finterval=3)
CALIBRATED = {
    "imagej": (PLANES, {"description": IMAGEJ, "metadata": None, "resolution": (4, 2), "resolutionunit": "none"}),
    "ome": (PLANES, {"ome": True, "metadata": {"axes": "ZTYX", "PhysicalSizeX": 0.5, "PhysicalSizeXUnit": "µm"}}),
    "geotiff": (GREY, no_data(0)),
}


@pytest.mark.parametrize("kind", CALIBRATED)
@pytest.mark.parametrize("style", STYLES)
def test_both_writers_keep_the_values_axes_and_pixel_size(tmp_path, kind, style):
    stored, options = CALIBRATED[kind]
    tifffile.imwrite(tmp_path / "a.tif", stored, tile=(32, 32), photometric="minisblack", **options)
    source = read_picture(tmp_path / "a.tif")
    labels = source.pixels[..., 0] % 2
    write_mask(tmp_path / "whole.tif", labels, style, source)
    write_tiled(tmp_path / "a.tif", tmp_path / "tiled.tif", labels, style)
    write_probabilities(tmp_path / "maps.tif", np.eye(2, dtype=np.float32)[labels], source)
    whole, tiled, maps = (read_picture(tmp_path / f"{name}.tif") for name in ("whole", "tiled", "maps"))
    assert source.calibration.get("metadata") or source.calibration["extratags"]
    for written in whole, tiled, maps:
        assert (written.calibration, written.stack, written.missing) == (source.calibration, source.stack, None)
    for mask in whole, tiled:
        assert np.array_equal(mask.pixels.squeeze(), style.classes[labels].squeeze())
        assert (mask.palette is None) == (style.palette is None)
    assert np.array_equal(maps.pixels[..., 1], labels)


def test_a_tiff_without_a_resolution_gives_its_mask_none(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.tif")
    write_mask(tmp_path / "mask.tif", GREY[None] % 2, STYLES[0], read_picture(tmp_path / "a.tif"))
    with tifffile.TiffFile(tmp_path / "mask.tif") as file:
        assert file.pages.first.resolutionunit == tifffile.RESUNIT.NONE


def test_a_transposed_image_swaps_its_pixel_sizes(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GREY, resolution=(4, 2), extratags=[(274, "H", 1, 6)])
    assert read_picture(tmp_path / "a.tif").calibration["resolution"] == ((2, 1), (4, 1))


@pytest.mark.parametrize("calibration", [{}, {"ome": True}, {"extratags": GEO}])
@pytest.mark.parametrize("shape", [(1, 1, 1, 2), (1, 1, 1, 3), (1, 5, 1, 3), (2, 1, 5, 4), (3, 4, 3, 3)])
def test_tiny_probability_maps_are_read_back(tmp_path, shape, calibration):
    maps = RANDOM.random(shape, np.float32)
    write_probabilities(tmp_path / "a.tif", maps, Picture(maps, calibration=calibration))
    assert np.array_equal(read_picture(tmp_path / "a.tif").pixels, maps)


def write_zarr(path, axes, **array):
    """`axes` has each name and type."""
    level = {"path": "s0", "coordinateTransformations": [{"type": "scale", "scale": [0.5] * len(axes)}]}
    scales = {"axes": [{"name": name, "type": kind} for name, kind in axes.items()], "datasets": [level]}
    zarr.create_group(path, zarr_format=2, attributes={"multiscales": [scales]}).create_array("s0", **array)
    return path


@pytest.mark.parametrize(
    ("axes", "order"),
    [
        ({"cycle": "time", "band": "channel", "y": "space", "x": "space"}, (0, 1, 2, 3)),
        ({"x": "space", "y": "space", "slice": "space", "c": "channel"}, (3, 2, 0, 1)),
        ({"stain": "channel", "depth": "space", "row": "space", "column": "space"}, (1, 0, 2, 3)),
    ],
)
def test_zarr_axes_go_by_their_type(tmp_path, axes, order):
    path = write_zarr(tmp_path / "a.zarr", axes, data=PLANES.transpose(order).copy())
    assert np.array_equal(read_tiled(path, PixelFormat(channels=3, depth=8, peak=255)), np.moveaxis(PLANES, 1, -1))
    labels = PLANES[:, 0] % 2
    for style in STYLES[0], STYLES[3]:
        write_tiled(path, tmp_path / "mask.zarr", labels, style)
        found = zarr.open_group(tmp_path / "mask.zarr")["0"][:].transpose(np.argsort(order))
        assert np.array_equal(np.moveaxis(found, 1, -1).squeeze(), style.classes[labels])


def test_bioformats2raw_layout_and_a_colour_mask_for_a_grey_image(tmp_path):
    zarr.create_group(tmp_path / "a.zarr", zarr_format=2, attributes={"bioformats2raw.layout": 3})
    write_zarr(tmp_path / "a.zarr" / "0", {"y": "space", "x": "space"}, data=GREY)
    assert np.array_equal(read_tiled(tmp_path / "a.zarr", FORMATS[0]).squeeze(), GREY)
    write_tiled(tmp_path / "a.zarr", tmp_path / "mask.zarr", GREY[None] % 2, STYLES[3])
    mask = zarr.open_group(tmp_path / "mask.zarr")
    assert np.array_equal(np.dstack(mask["0"][:]), STYLES[3].classes[GREY % 2])
    assert mask.attrs["multiscales"][0]["datasets"][0]["coordinateTransformations"][0]["scale"] == [1, 0.5, 0.5]


def test_large_files_that_lack_their_pixels_are_refused_on_opening(tmp_path):
    write_zarr(tmp_path / "a.zarr", {"y": "space", "x": "space"}, shape=(10**6, 10**6), dtype="u1")
    tifffile.imwrite(tmp_path / "a.tif", iter([GREY[:32, :32], None]), shape=(32, 64), dtype="u1", tile=(32, 32))
    for name in "a.zarr", "a.tif":
        with pytest.raises(op.InputError, match=f"{name}.*cut short"):
            large.LargeImage(tmp_path / name, None, None)
