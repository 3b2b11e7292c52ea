import numpy as np
import pytest
import tifffile

import orbitpool as op
from orbitpool.io.images.reading import files_of, read_picture

PLANES = np.random.default_rng(0).integers(4096, size=(2, 3, 20, 30), dtype=np.uint16)  # Channel, depth, y, x.
EXPECTED = np.moveaxis(PLANES, 0, -1)


def document(content, uuid):
    return f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{uuid}">{content}</OME>'


def image(names, depth=3):
    planes = "".join(
        f'<TiffData FirstC="{channel}" IFD="0" PlaneCount="3"><UUID FileName="{name}">urn:uuid:{name}</UUID></TiffData>'
        for channel, name in enumerate(names)
    )
    sizes = f'SizeX="30" SizeY="20" SizeZ="{depth}" SizeC="{len(names)}" SizeT="1" PhysicalSizeX="0.5"'
    return f'<Image ID="Image:0"><Pixels DimensionOrder="XYZCT" Type="uint16" {sizes}>{planes}</Pixels></Image>'


def write(path, planes, content):
    tifffile.imwrite(path, planes, photometric="minisblack", description=document(content, path.name), metadata=None)


def write_set(folder, metadata_file):
    """Two channels in a file each. Without a `metadata_file`, each of them has the whole XML."""
    paths = [folder / "red.ome.tif", folder / "green.ome.tif"]
    whole = image([path.name for path in paths])
    for path, planes in zip(paths, PLANES, strict=True):
        pointer = f'<BinaryOnly MetadataFile="{metadata_file}" UUID="urn:uuid:{metadata_file}"/>'
        write(path, planes, whole if metadata_file in (None, path.name) else pointer)
    if metadata_file and metadata_file.endswith(".ome"):
        paths.append(folder / metadata_file)
        paths[-1].write_text(document(whole, metadata_file))
    return paths


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("metadata_file", [None, "red.ome.tif", "set.companion.ome"])
def test_any_member_gives_the_whole_image(tmp_path, metadata_file):
    paths = write_set(tmp_path, metadata_file)
    for path in paths:
        assert files_of(path) == paths
        assert np.array_equal(op.read_image(path), EXPECTED)
        assert read_picture(path).calibration["metadata"] == {"PhysicalSizeX": "0.5"}


def test_a_missing_member_is_named_and_the_rest_still_stands_for_the_image(tmp_path):
    red, green = write_set(tmp_path, None)
    red.unlink()
    assert files_of(green) == [green]
    with pytest.raises(op.InputError, match=r"green.ome.tif.*red.ome.tif"):
        op.read_image(green)


def test_a_member_that_is_cut_short_is_named(tmp_path):
    red, green = write_set(tmp_path, None)
    green.write_bytes(green.read_bytes()[:2000])
    with pytest.raises(op.InputError, match=r"red.ome.tif.*green.ome.tif.*cut short"):
        op.read_image(red)


def test_without_its_companion_a_file_is_read_alone(tmp_path):
    red, _, companion = write_set(tmp_path, "set.companion.ome")
    companion.unlink()
    with pytest.warns(UserWarning, match="set.companion.ome"):
        assert np.array_equal(op.read_image(red, channel_axis="none"), PLANES[0])


def test_files_in_other_folders_are_not_followed(tmp_path):
    write_set(tmp_path, None)
    (tmp_path / "inner").mkdir()
    write(path := tmp_path / "inner" / "a.ome.tif", PLANES[0], image(["a.ome.tif", "../green.ome.tif"]))
    assert files_of(path) == [path]
    with pytest.raises(op.InputError, match="isn't in its folder"):
        op.read_image(path)


@pytest.mark.filterwarnings("error::UserWarning")
def test_each_position_of_a_plate_is_its_own_image_even_when_renamed(tmp_path):
    names = ["A1.ome.tif", "A2.ome.tif"]
    for name, planes in zip(names, PLANES, strict=True):
        write(tmp_path / name, planes, "".join(image([name]) for name in names))
    renamed = (tmp_path / names[1]).rename(tmp_path / "treated.ome.tif")
    assert files_of(renamed) == [renamed]
    assert np.array_equal(op.read_image(renamed), PLANES[1])


@pytest.mark.parametrize(("depth", "message"), [(9, "3 of its 9 planes"), (10**9, "the limit is")])
def test_planes_that_were_never_acquired_are_not_zeros(tmp_path, depth, message):
    write(tmp_path / "a.ome.tif", PLANES[0], image(["a.ome.tif"], depth))
    with pytest.raises(op.InputError, match=message):
        op.read_image(tmp_path / "a.ome.tif")


def test_listing_a_damaged_file_does_not_raise(tmp_path):
    (tmp_path / "a.ome.tif").write_bytes(b"II*\0\x08")
    for name in "a.ome.tif", "absent.ome.tif":
        assert files_of(tmp_path / name) == [tmp_path / name]
