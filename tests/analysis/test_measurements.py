import numpy as np
import pytest
import rasterio
import tifffile
from samples import touching, turns
from skimage.measure import regionprops

import orbitpool as op

(IMAGE,), (LABELS,) = touching(1, 3)
NAMES = {"area": "area", "perimeter": "perimeter", "eccentricity": "eccentricity", "solidity": "solidity"}
NAMES |= {"major_axis": "axis_major_length", "minor_axis": "axis_minor_length"}


def test_it_agrees_with_scikit_image():
    image = np.random.default_rng(0).integers(60_000, size=(*LABELS.shape, 2), dtype=np.uint16)
    rows = op.measure(LABELS.astype(np.int64) * 10**10, image, pixel_size=(0.5, 0.25))
    for row, region, scaled in zip(
        rows, regionprops(LABELS, image), regionprops(LABELS, spacing=(0.5, 0.25)), strict=True
    ):
        assert row["object"] == region.label * 10**10
        assert [row[name] for name in NAMES] == pytest.approx([region[name] for name in NAMES.values()], abs=1e-6)
        assert (row["y"], row["x"]) == pytest.approx(region.centroid)
        assert (row["mean_1"], row["total_0"]) == pytest.approx(region.intensity_mean[::-1] * [1, region.area])
        assert (row["area_physical"], row["major_axis_physical"]) == pytest.approx(
            (scaled.area, scaled.axis_major_length)
        )
    at_border = set(np.r_[LABELS[0], LABELS[-1], LABELS[:, 0], LABELS[:, -1]].tolist()) - {0}
    assert {row["object"] // 10**10 for row in rows if row["touches_border"]} == at_border


def test_turning_changes_no_measurement():
    tables = [[[row[name] for name in NAMES] for row in op.measure(turned)] for turned in turns(LABELS)]
    assert np.ptp(tables, axis=0).max() < 1e-6


@pytest.mark.parametrize(
    ("options", "side"),
    [
        ({"imagej": True, "resolution": (4, 4), "metadata": {"unit": "micron"}}, 0.25),
        ({"imagej": True, "resolution": (4, 4), "metadata": {"unit": "\\u00B5m"}}, 0.25),
        ({"imagej": True, "resolution": (4, 4), "metadata": {"unit": "mm"}}, 250),
        ({"ome": True, "metadata": {"PhysicalSizeX": 0.65, "PhysicalSizeY": 0.65}}, 0.65),
        ({"resolution": (20_000, 20_000), "resolutionunit": "centimeter"}, 0.5),
        ({"resolution": (72, 72), "resolutionunit": "inch"}, None),
        ({"imagej": True, "resolution": (300, 300), "metadata": {"unit": "inch"}}, None),
        ({}, None),
    ],
)
def test_the_files_pixel_size(tmp_path, options, side):
    tifffile.imwrite(tmp_path / "a.tif", IMAGE, **options)
    row = op.measure(LABELS, tmp_path / "a.tif")[0]
    assert row.get("area_physical") == (side and pytest.approx(row["area"] * side**2))


def test_a_map_has_metres_and_its_gaps_are_not_measured(tmp_path):
    transform, image = rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000), np.full(LABELS.shape, 7, np.int16)
    image[::2] = -999
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 96, 80, 1, "EPSG:32633", transform, "int16", -999) as file:
        file.write(image, 1)
    row = op.measure(LABELS, tmp_path / "a.tif")[0]
    assert (row["unit"], row["area_physical"], row["mean_0"]) == ("m", 100 * row["area"], 7)
    assert (row["map_x"], row["map_y"]) == pytest.approx(rasterio.transform.xy(transform, row["y"], row["x"]), abs=1e-3)


def test_binary_masks_and_colours_are_numbered():
    dots = np.zeros((20, 20), np.uint8)
    dots[2::4, 2::4] = 1
    assert {len(op.measure(mask)) for mask in (dots, dots > 0, dots * 255)} == {25}
    assert len(op.measure(np.where(dots[..., None], np.uint8([200, 0, 0]), np.uint8(255)))) == 25


def test_bad_labels_are_refused():
    with pytest.raises(op.InputError, match="whole numbers"):
        op.measure(LABELS / 7)
    with pytest.raises(op.InputError, match="shape"):
        op.measure(LABELS[1:], IMAGE)
