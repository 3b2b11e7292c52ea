import csv
import sys
from pathlib import Path

import numpy as np
import pytest

import orbitpool as op
from orbitpool.io.atomic import replacing
from orbitpool.io.result_tables import write_table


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
        'file,label,note\n"a.png" ,001,"odd" shape\nb c,NA,"two\nlines"\n',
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
        (b"file,label,split\nx/a.png,1,0\ny/a.png,2,1\n", "the split '0'"),
        (b"x/a.png,1\n", "needs a header"),
        (b'file,label,note\nx/a.png,1,"big\ny/a.png,2,\n', "line 2: a quotation mark"),
        (b"file,label\nx/a.png,1\nx/a.png,2\n", "line 3: x/a.png is both '1' and '2'"),
        (b"file,label,split\nx/a.png,1,train\ny/a.png,2,trian\n", "the split 'trian'"),
        (b"file,label\nx/a.png,\x81\x8d\n", "UTF-8"),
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
        (["i/21_training.tif", "i/22_training.tif"], ["m/21_manual1.gif", "m/22_manual1.gif"]),
        (["i/t000.tif", "i/t001.tif"], ["m/man_seg000.tif", "m/man_seg001.tif"]),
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


@pytest.mark.parametrize(
    ("training", "test"),
    [
        ("training_set/{}", "test_set/{}"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
        ("unzipped/train/{}", "unzipped/eval/{}"),
        ("{}/train", "{}/test"),
    ],
)
def test_other_ways_to_divide_folders(tmp_path, training, test):
    touch(tmp_path, *(f"{path.format(c)}/{k}.png" for k, path in enumerate([training, test]) for c in "ab"))
    assert listing(op.read_dataset(tmp_path)) == [("0.png", "a"), ("0.png", "b")]
    assert listing(op.read_dataset(tmp_path, split="test")) == [("1.png", "a"), ("1.png", "b")]


@pytest.mark.parametrize("classes", [["car", "train"], ["test_card", "valid_id"], ["pond", "test_tube", "train_yard"]])
def test_classes_named_like_parts_stay_classes(tmp_path, classes):
    touch(tmp_path, *(f"{name}/1.png" for name in classes))
    (tmp_path / "t.csv").write_text("file,label\n" + "".join(f"{name}/1.png,{name}\n" for name in classes))
    assert op.read_dataset(tmp_path).labels.tolist() == op.read_dataset(tmp_path / "t.csv").labels.tolist() == classes


@pytest.mark.parametrize("other", ["holdout", "dev", "Test set", None])
def test_other_ways_to_divide_a_table(tmp_path, other):
    touch(tmp_path, "x/train/0.png", "x/test/1.png")
    header = "file,label,split" if other else "file,label,note"
    (tmp_path / "t.csv").write_text(f"{header}\n0.png,a,train\n1.png,b,{other}\n")
    assert listing(op.read_dataset(tmp_path / "t.csv")) == [("0.png", "a")]
    assert listing(op.read_dataset(tmp_path / "t.csv", split="test")) == [("1.png", "b")]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
def test_a_class_name_that_is_not_text(tmp_path):
    touch(tmp_path, "caf\udce9/1.png", "tea/2.png")
    with pytest.raises(op.InputError, match=r"caf.*Rename"):
        op.read_dataset(tmp_path)


def test_an_npz_of_byte_labels_and_one_of_volumes(tmp_path):
    np.savez(tmp_path / "a.npz", images=np.zeros((2, 4, 4)), labels=[b"x", b"y"])
    assert op.read_dataset(tmp_path / "a.npz").labels.tolist() == ["x", "y"]
    np.savez(tmp_path / "a.npz", images=np.zeros((2, 28, 28, 28)), labels=[0, 1])
    with pytest.raises(op.InputError, match="volumes"):
        op.read_dataset(tmp_path / "a.npz")
