import csv
from pathlib import Path

import numpy as np
import pytest

import orbitpool as op
from orbitpool.io.atomic import replacing
from orbitpool.io.tables import write_table


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def listing(dataset):
    return [(Path(path).name, label) for path, label in zip(dataset.images, dataset.labels, strict=True)]


def test_clutter_is_no_class_and_no_image(tmp_path):
    touch(
        tmp_path / "train", "a b/1.PNG", "a b/deep/2.Jpeg", "a b/._1.png", "a b/Thumbs.db", "e\u0301/3.tif", "notes.txt"
    )
    touch(
        tmp_path,
        "train/.ipynb_checkpoints/4.png",
        "train/__MACOSX/5.png",
        "train/a b/.ipynb_checkpoints/6.png",
        "test/é/7.png",
    )
    assert listing(op.read_dataset(tmp_path)) == [("1.PNG", "a b"), ("2.Jpeg", "a b"), ("3.tif", "é")]
    assert listing(op.read_dataset(tmp_path, split="test")) == [("7.png", "é")]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "no images"),
        (["1.png"], "one folder of images for each class"),
        (["a/1.png", "b/x.txt"], "b holds no images"),
        (["a/1.png", "2.png"], "2.png is in no class"),
    ],
)
def test_folders_that_are_no_data_set(tmp_path, names, message):
    touch(tmp_path, *names)
    with pytest.raises(op.InputError, match=message):
        op.read_dataset(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "file,label\nimages/a.png,001\nimages/b c.png,NA\n",
        "\ufeffLabel;File Name\r\n001;images\\a.png\r\n;\r\n\r\nNA;images\\b c.png\r\n",
        "My plankton, 2026\n\nFILE\tCLASS\tnote\na\t001\tx, y\nb c\t NA \n",
        'file_name, label\n"a.png", "001"\n./images/b c.png,NA',
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, text):
    touch(tmp_path, "images/a.png", "images/b c.png")
    (tmp_path / "metadata.csv").write_bytes(text.encode())
    assert (
        listing(op.read_dataset(tmp_path))
        == listing(op.read_dataset(tmp_path / "metadata.csv"))
        == [("a.png", "001"), ("b c.png", "NA")]
    )


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"file,label\nx/a.png,\n", "line 2: the label is empty"),
        (b"file,label\n\nz.png,1\n", "line 3: z.png is not under"),
        (b"file,label\na,1\n", "could be"),
        (b"x/a.png,1\n", "needs a header"),
        ("file,label\nx/a.png,é\n".encode("cp1252"), "UTF-8"),
    ],
)
def test_ambiguous_tables_name_the_cause(tmp_path, contents, message):
    touch(tmp_path, "x/a.png", "y/a.png")
    (tmp_path / "t.csv").write_bytes(contents)
    with pytest.raises(op.InputError, match=message):
        op.read_dataset(tmp_path / "t.csv")


def test_a_group_column_and_medmnist(tmp_path):
    touch(tmp_path, "a.png")
    (tmp_path / "t.csv").write_text("file,label,Group\na.png,x,patient 1\n")
    assert op.read_dataset(tmp_path / "t.csv").groups.tolist() == ["patient 1"]
    np.savez(tmp_path / "med.npz", train_images=np.zeros((3, 4, 4)), train_labels=[[2], [0], [1]])
    assert op.read_dataset(tmp_path / "med.npz").labels.tolist() == [2, 0, 1]
    with pytest.raises(op.InputError, match="test_images"):
        op.read_dataset(tmp_path / "med.npz", split="test")


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    write_table(tmp_path / "t.csv", ["a"], [["=1+1", "@x", "-cmd", "-1", -0.5, 'a,"b"']])
    assert list(csv.reader((tmp_path / "t.csv").read_text().splitlines()))[1] == [
        "'=1+1",
        "'@x",
        "'-cmd",
        "-1",
        "-0.500000",
        'a,"b"',
    ]


def test_a_failed_write_leaves_the_earlier_file_and_nothing_else(tmp_path):
    (tmp_path / "kept").write_text("earlier")

    def fill_the_disk():
        with replacing(tmp_path / "kept") as partial:
            partial.write_text("half")
            raise OSError(28, "No space left on device")

    with pytest.raises(OSError, match=r"No space.*kept"):
        fill_the_disk()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("kept", "earlier")]


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        (["i/1.jpg", "i/10.jpg"], ["m/1.png", "m/10.png"]),
        (["i/a.tif", "i/a_b.tif"], ["m/a_mask.png", "m/a_b_mask.png"]),
        (["i/img_1.png", "i/img_2.png"], ["m/mask_1.png", "m/mask_2.png"]),
        (["i/a.png", "i/b.png"], ["i/a_mask.png", "i/b_mask.png"]),
        (["i/x/a.png", "i/y/a.png"], ["m/x/a-vessels.png", "m/y/a-vessels.png"]),
    ],
)
def test_masks_are_paired_by_name(tmp_path, images, masks):
    touch(tmp_path, *images, *masks)
    found = op.pair_masks(tmp_path / "i", tmp_path / masks[0][0])
    assert [[Path(path) for path in paths] for paths in found] == [
        [tmp_path / name for name in names] for names in (images, masks)
    ]


def test_an_image_without_a_mask_is_named(tmp_path):
    touch(tmp_path, "i/a.png", "i/a_b.png", "m/a_b.png")
    with pytest.raises(op.InputError, match=r"a.png has no mask"):
        op.pair_masks(tmp_path / "i", tmp_path / "m")


def test_test_images_never_join_the_training_set(tmp_path):
    touch(tmp_path, *(f"{kind}/{split}/{split}.png" for kind in "im" for split in ("train", "test")))
    (tmp_path / "i/metadata.csv").write_text("file_name,label\ntrain/train.png,a\ntest/test.png,b\n")
    (tmp_path / "t.csv").write_text("file,label,split\ni/train/train.png,a,Train\ni/test/test.png,b,Test\n")
    assert (
        listing(op.read_dataset(tmp_path / "i")) == listing(op.read_dataset(tmp_path / "t.csv")) == [("train.png", "a")]
    )
    assert [Path(path).name for (path,) in op.pair_masks(tmp_path / "i", tmp_path / "m", split="test")] == [
        "test.png"
    ] * 2
