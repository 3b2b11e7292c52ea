from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import orbitpool as op
from orbitpool.io.datasets.folders import find_images
from orbitpool.io.images.reading import image_stem, is_fits, is_image_name
from orbitpool.io.images.sources import Images
from orbitpool.io.masks.style import MaskStyle
from orbitpool.io.masks.writing import mask_name

fits = pytest.importorskip("astropy.io.fits")
PLANES = np.random.default_rng(0).integers(1, 250, (3, 20, 30)).astype(np.int16)
UPRIGHT = PLANES[:, ::-1]


def write_extensions(path, names, planes=PLANES):
    units = [fits.ImageHDU(plane, name=name) for plane, name in zip(planes, names, strict=True)]
    fits.HDUList([fits.PrimaryHDU(), *units]).writeto(path)
    return path


def test_the_first_row_is_at_the_bottom_as_in_pillow(tmp_path):
    fits.writeto(tmp_path / "a.fits", PLANES[0].astype(np.uint8))
    with Image.open(tmp_path / "a.fits") as shown:
        assert np.array_equal(op.read_image(tmp_path / "a.fits"), shown)
    fits.writeto(tmp_path / "radio.fits", PLANES[None, :1].astype(">f4"))
    assert np.array_equal(op.read_image(tmp_path / "radio.fits"), UPRIGHT[0])


@pytest.mark.parametrize("name", ["m.31.fits.gz", "m.31.fit.bz2", "m.31.FITS.FZ", "m.31.fz"])
def test_compressed_files(tmp_path, name):
    unit = fits.CompImageHDU if name.lower().endswith("fz") else fits.ImageHDU
    fits.HDUList([fits.PrimaryHDU(), unit(PLANES[0])]).writeto(tmp_path / name)
    (path,) = find_images([tmp_path])
    assert np.array_equal(op.read_image(path), UPRIGHT[0])
    assert (is_fits(path), image_stem(path)) == (True, "m.31")
    assert mask_name(Path(name), MaskStyle(values=[0, 1], dtype="|u1")) == Path("m.31.tif")


def test_other_double_suffixes_are_left_alone():
    assert not is_image_name("a.tar.gz")
    assert image_stem("a.ome.tif") == "a.ome"


@pytest.mark.parametrize(
    ("names", "kept"),
    [
        (["G", "R", "Z"], [0, 1, 2]),
        ([None] * 3, [0, 1, 2]),
        (["ERR", "SCI", "DQ"], [1]),
        (["IMAGE_G", "INVVAR_G", "IMAGE_R"], [0, 2]),
        (["IMAGE", "MASK", "VARIANCE"], [0]),
    ],
)
def test_bands_become_channels_and_error_maps_do_not(tmp_path, names, kept):
    assert np.array_equal(Images([write_extensions(tmp_path / "a.fits", names)])[0], np.dstack(UPRIGHT[kept]))


def test_extensions_of_one_name_need_the_option(tmp_path):
    path = write_extensions(tmp_path / "chips.fits", ["SCI"] * 3)
    with pytest.raises(op.InputError, match=r"chips.fits.*--channel-axis 0"):
        op.read_image(path)
    assert np.array_equal(op.read_image(path, channel_axis="none"), UPRIGHT)
    assert np.array_equal(op.read_image(path, channel_axis=0), np.dstack(UPRIGHT))


def test_an_extension_of_another_size_is_left_out_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="different sizes"):
        found = op.read_image(write_extensions(tmp_path / "a.fits", "AB", [PLANES[0], PLANES[1, :5]]))
    assert np.array_equal(found, UPRIGHT[0])


@pytest.mark.parametrize(("scale", "zero", "blank"), [(1, 0, -1), (1, 0, 0), (1, 32768, -32768), (0.5, 10, 0)])
def test_blank_pixels_are_missing_after_scaling(tmp_path, scale, zero, blank):
    unit = fits.PrimaryHDU(np.array([[2, 4], [blank, 12]], np.int16))
    unit.header.update(BSCALE=scale, BZERO=zero, BLANK=blank)
    unit.writeto(tmp_path / "a.fits")
    found = Images([tmp_path / "a.fits"])[0][..., 0]
    median = 4 * scale + zero
    assert np.array_equal(np.nan_to_num(found, nan=median), np.array([[4, 12], [2, 4]]) * scale + zero)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["a.fits", "a.fits.gz"])
def test_a_file_cut_anywhere_does_not_lose_a_band(tmp_path, name):
    data = write_extensions(tmp_path / name, "GRZ").read_bytes()
    for share in 0.2, 0.47, 0.5, 0.6, 0.75, 0.88:
        (tmp_path / name).write_bytes(data[: int(share * len(data))])
        with pytest.raises(op.InputError, match=name):
            op.read_image(tmp_path / name)
