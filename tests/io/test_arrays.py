import io
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest

import orbitpool as op
from orbitpool.io.datasets.reading import list_images


def declared(shape, dtype="|u1"):
    """An .npy header with almost nothing after it."""
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": dtype, "fortran_order": False, "shape": shape})
    return file.getvalue() + bytes(64)


def refused_in_little_memory(path):
    tracemalloc.start()
    try:
        with pytest.raises(op.InputError, match=path.name):
            op.read_dataset(path)
        return tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("false_directory", [False, True])
@pytest.mark.parametrize(
    ("images", "labels"),
    [
        (declared((2, 20_000, 20_000)), declared((2,))),
        (declared((2, 4, 4)), declared((2,), "<U100000000")),
        (declared((10**9, 0, 0)), declared((10**9,), "<U0")),
        (declared((-2, 4, 4)), declared((2,))),
        (declared(()), declared((1,))),
        (declared((2, 4, 4))[:30], declared((2,))),
    ],
    ids=["images", "labels", "empty items", "negative", "scalar", "cut header"],
)
def test_headers_that_declare_more_than_the_file_holds(tmp_path, images, labels, method, false_directory):
    path = tmp_path / "a.npz"
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.writestr("images.npy", images)
        archive.writestr("labels.npy", labels)
    if false_directory:
        contents = bytearray(path.read_bytes())
        struct.pack_into("<II", contents, contents.index(b"PK\1\2") + 20, 10**9, 10**9)
        path.write_bytes(contents)
    assert refused_in_little_memory(path)


def test_files_that_are_no_whole_archive(tmp_path):
    np.savez_compressed(path := tmp_path / "a.npz", images=np.arange(3200).reshape(2, 40, 40), labels=[0, 1])
    whole = path.read_bytes()
    for contents in whole[:500], whole[:400] + bytes(50) + whole[450:], declared((10**9,)), b"":
        path.write_bytes(contents)
        assert refused_in_little_memory(path)


def test_blank_images_that_compress_a_thousandfold_are_read(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", images=np.zeros((2, 2000, 2000), np.uint8), labels=[0, 1])
    assert (
        op.read_dataset(tmp_path / "a.npz").images.shape == list_images([tmp_path / "a.npz"]).shape == (2, 2000, 2000)
    )


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.linspace(0, 1, 30), "measurements"),
        ([0.0] * 29 + [np.nan], "image 29 is nan"),
        (np.zeros((15, 2)), "one label an image"),
        (np.array([None] * 30), "Python objects"),
    ],
)
def test_labels_that_are_no_classes(tmp_path, labels, message):
    np.savez(tmp_path / "a.npz", images=np.zeros((30, 4, 4)), labels=labels)
    with pytest.raises(op.InputError, match=message):
        op.read_dataset(tmp_path / "a.npz")
