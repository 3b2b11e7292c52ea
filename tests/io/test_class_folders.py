import os
import sys
import warnings
from pathlib import Path

import pytest

import orbitpool as op
from orbitpool.io.datasets import folders
from orbitpool.io.datasets.reading import list_images, table_of

pytestmark = pytest.mark.filterwarnings("error")
needs_links = pytest.mark.skipif(sys.platform == "win32", reason="making links needs a privilege")


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def fill(root, places):
    touch(root, *(f"{place}/0.png" for place in places.split()))


def read(root, **options):
    """Each image's folder, label and group."""
    images, labels, groups = op.read_dataset(root, **options)
    places = [Path(path).parent.relative_to(root).as_posix() for path in images]
    return list(zip(places, labels, [None] * len(places) if groups is None else groups, strict=True))


@pytest.mark.parametrize(
    ("places", "class_at", "group_at"),
    [
        ("site1/cat site1/dog site2/cat site2/dog", 1, 0),
        ("cat/site1 cat/site2 dog/site1 dog/site2", 0, 1),
        ("plateA/cat plateA/dog plateB/dog plateC/bird", 1, 0),
        ("hospital_north/0 hospital_north/1 hospital_south/0 hospital_south/1", 1, 0),
        ("2024-01-05/cat 2024-01-05/dog 2024-02-11/cat", 1, 0),
        ("day1/class1 day1/class2 day2/class1 day2/class2", 1, 0),
        ("site1/control site1/test site2/control site2/test", 1, 0),
        ("site1/plate1/cat site1/plate2/dog site2/plate1/cat site2/plate1/dog", 2, 0),
        ("cat/patient1 cat/patient2 dog/patient3", 0, 1),
        ("cat/patient1 dog/patient2", 0, 1),
        ("cat/site1/patient1 cat/site1/patient2 dog/site2/patient3", 0, 2),
        ("cat/batch1 dog/batch1", 0, None),
        ("0/slide1 0/slide2 1/slide1 1/slide2", 0, 1),
        ("control/plate1 control/plate2 test/plate1 test/plate2", 0, 1),
        ("grade1/left grade1/right grade2/left grade2/right", 0, None),
        ("cat/misc cat/persian cat/siamese dog/collie dog/misc dog/pug", 0, None),
        ("cat/images dog/images", 0, None),
        ("cat cat/blurred cat/dark dog dog/blurred dog/dark", 0, None),
        ("day1 day2", 0, None),
        ("control test", 0, None),
        ("invalid unsure valid", 0, None),
        ("flowers/flowers/iris flowers/flowers/rose", 2, None),
    ],
)
def test_names_tell_classes_from_their_sources(tmp_path, places, class_at, group_at):
    fill(tmp_path, places)
    names = [place.split("/") for place in places.split()]
    assert read(tmp_path) == [("/".join(n), n[class_at], None if group_at is None else n[group_at]) for n in names]


@pytest.mark.parametrize(
    ("outer", "inner"),
    [("north south", "cat dog"), ("day1 day2", "plate1 plate2"), ("0 1", "bold italic"), ("10uM 50uM", "left right")],
)
def test_levels_that_names_leave_open(tmp_path, outer, inner):
    pairs = [(a, b) for a in outer.split() for b in inner.split()]
    fill(tmp_path, " ".join(map("/".join, pairs)))
    with pytest.raises(op.InputError, match=r"--class-level 1 .* --class-level 2"):
        op.read_dataset(tmp_path)
    assert op.read_dataset(tmp_path, class_level=1).labels.tolist() == [a for a, _ in pairs]
    assert [row[1:] for row in read(tmp_path, class_level=2)] == [(b, a) for a, b in pairs]
    assert op.read_dataset(tmp_path, class_level=2, group_column="none").groups is None
    with pytest.raises(op.InputError, match="no class folder"):
        op.read_dataset(tmp_path, class_level=3)


def test_numbered_folders_are_groups_and_the_user_is_told(tmp_path):
    fill(tmp_path, "10253/0 10253/1 9036/0")
    with pytest.warns(UserWarning, match="--class-level 1"):
        assert [row[1:] for row in read(tmp_path)] == [("0", "10253"), ("1", "10253"), ("0", "9036")]


def test_sites_may_spell_a_class_differently(tmp_path):
    fill(tmp_path, "site1/cat site1/dog site2/Cat site3/cat")
    with pytest.warns(UserWarning, match="'Cat' as 'cat'"):
        assert op.read_dataset(tmp_path).labels.tolist() == ["cat", "dog", "cat", "cat"]


@pytest.mark.parametrize(
    ("training", "test"),
    [
        ("cat dog", "test/cat test/dog"),
        ("cat dog", "val/cat val/dog"),
        ("cat dog", "Test_set/cat"),
        ("cat/train dog", "cat/test"),
        ("site1/cat site1/dog site2/cat", "test/cat test/dog"),
        ("train/site1/cat train/site2/cat train/site2/dog", "test/site3/cat test/site3/dog"),
    ],
)
def test_held_out_folders_are_never_trained_on(tmp_path, training, test):
    fill(tmp_path, f"{training} {test}")
    for split, places in ("train", training), ("test", test):
        expected = [(place, "cat" if "cat" in place else "dog") for place in places.split()]
        assert [row[:2] for row in read(tmp_path, split=split)] == expected


def test_a_test_folder_among_the_images_of_a_class(tmp_path):
    fill(tmp_path, "cat dog cat/test dog/test")
    with pytest.warns(UserWarning, match="Left out of training.*cat/test, dog/test"):
        assert [row[0] for row in read(tmp_path)] == ["cat", "dog"]
    assert read(tmp_path, split="test") == [("cat/test", "cat", None), ("dog/test", "dog", None)]


def test_both_test_and_val_beside_the_classes(tmp_path):
    fill(tmp_path, "cat dog test/cat val/dog")
    assert [row[0] for row in read(tmp_path)] == ["cat", "dog"]
    assert [row[0] for row in read(tmp_path, split="test")] == ["test/cat"]


@pytest.mark.parametrize("name", ["test", "validation", "unlabelled"])
def test_a_folder_of_images_that_may_be_a_part(tmp_path, name):
    fill(tmp_path, f"cat dog {name}")
    with pytest.raises(op.InputError, match=f"{name} could be a class.*--class-level 1"):
        op.read_dataset(tmp_path)
    assert op.read_dataset(tmp_path, class_level=1).labels.tolist() == ["cat", "dog", name]


@pytest.mark.parametrize("places", ["test/cat test/dog", "cat/test dog/test"])
def test_only_test_folders_are_not_for_training(tmp_path, places):
    fill(tmp_path, places)
    with pytest.raises(op.InputError, match="'train' folder"):
        op.read_dataset(tmp_path)


@pytest.mark.parametrize("form", ["{part}/{who}/{kind}", "{part}/{kind}/{who}", "{who}/{part}/{kind}"])
def test_a_patient_in_both_parts_is_named(tmp_path, form):
    sides = ("train", "patient1"), ("train", "patient2"), ("test", "patient2")
    fill(tmp_path, " ".join(form.format(part=p, who=who, kind=kind) for p, who in sides for kind in ("ill", "well")))
    with pytest.warns(UserWarning, match=r"1 group has both training and test images \(patient2\)"):
        assert sorted(op.read_dataset(tmp_path).groups) == ["patient1", "patient1", "patient2", "patient2"]


@needs_links
@pytest.mark.parametrize("link", ["bird", "E.coli", "cat/more", "cat/1.png"])
def test_a_dangling_link_is_named(tmp_path, link):
    fill(tmp_path, "cat dog")
    (tmp_path / link).symlink_to(tmp_path / "away")
    with pytest.raises(op.InputError, match=f"{link} leads to .*away"):
        op.read_dataset(tmp_path)


@needs_links
def test_a_dangling_test_folder_is_not_replaced_by_val(tmp_path):
    fill(tmp_path, "train/cat val/cat")
    (tmp_path / "test").symlink_to(tmp_path / "away")
    with pytest.raises(op.InputError, match="test leads to"):
        op.read_dataset(tmp_path, split="test")


@needs_links
@pytest.mark.parametrize(("link", "target"), [("cat/all", ".."), ("cat/up", "../.."), ("all", "."), ("cat/a", "z")])
def test_links_back_into_the_set_add_nothing(tmp_path, link, target):
    fill(tmp_path, "set/cat/z set/dog elsewhere")
    (tmp_path / "set" / link).symlink_to(target)
    with pytest.warns(UserWarning, match=f"links that lead back.*{link}"):
        assert read(tmp_path / "set") == [("cat/z", "cat", None), ("dog", "dog", None)]


@needs_links
@pytest.mark.parametrize(
    ("link", "target", "message"),
    [
        ("cat/more", "../dog", "two classes"),
        ("alias", "dog", "two classes"),
        ("cat/1.png", "../dog/0.png", "two classes"),
        ("cat/more", "../../test/cat", "not for training"),
        ("cat/1.png", "../../test/cat/0.png", "not for training"),
    ],
)
def test_links_that_mix_classes_or_parts(tmp_path, link, target, message):
    fill(tmp_path, "train/cat train/dog test/cat")
    (tmp_path / "train" / link).symlink_to(target)
    with warnings.catch_warnings(action="ignore"), pytest.raises(op.InputError, match=message):
        op.read_dataset(tmp_path)


@needs_links
def test_a_set_made_of_links_counts_each_file_once(tmp_path):
    touch(tmp_path, "pool/dogs/0.png", "pool/1.png", "blobs/9f2c", "set/cat/5.png")
    links = {"dog": "pool/dogs", "cat/1.png": "pool/1.png", "cat/2.png": "pool/1.png", "cat/3.png": "set/cat/5.png"}
    for link, target in (links | {"cat/4.png": "blobs/9f2c", "dog/4.png": "blobs/9f2c"}).items():
        (tmp_path / "set" / link).symlink_to(tmp_path / target)
    found = [Path(path).relative_to(tmp_path / "set").as_posix() for path in op.read_dataset(tmp_path / "set").images]
    assert found == ["cat/1.png", "cat/4.png", "cat/5.png", "dog/0.png", "dog/4.png"]
    assert len(list_images([tmp_path / "set/cat"])) == 5  # Each name gets its own answer, or its own mask.


@pytest.mark.parametrize("lister", [lambda root: op.read_dataset(root).images, lambda root: list_images([root])])
def test_skipped_files_are_counted_by_kind_in_one_warning(tmp_path, lister):
    fill(tmp_path, "cat dog")
    touch(
        tmp_path, "cat/0.mrc", "cat/1.MRC", "dog/2.mrc", "dog/a.nii.gz", "README", "cat/Thumbs.db", "desktop.ini", ".x"
    )
    with pytest.warns(UserWarning, match="Skipped") as caught:
        assert len(lister(tmp_path)) == 2
    assert [str(warning.message).partition(f" in {tmp_path}")[0] for warning in caught] == [
        "Skipped 3 .mrc files (cat/0.mrc, cat/1.MRC, ...), "
        "1 file with no suffix (README), 1 .nii.gz file (dog/a.nii.gz)"
    ]


def test_a_folder_with_no_images_says_what_it_has(tmp_path):
    touch(tmp_path, "cat/0.mrc", "dog/0.mrc")
    with pytest.raises(op.InputError, match=r"holds no images.*only 2 \.mrc files"):
        op.read_dataset(tmp_path)


def test_a_folders_table_is_known_and_images_without_a_row_are_named(tmp_path):
    touch(tmp_path, "train/a.png", "test/cat/b.png")
    (tmp_path / "train/metadata.csv").write_text("file_name,label\na.png,cat\n")
    assert (table_of(tmp_path, "train"), table_of(tmp_path, "test")) == (tmp_path / "train/metadata.csv", None)
    assert read(tmp_path) == [("train", "cat", None)]
    touch(tmp_path, "train/new.png")
    with pytest.warns(UserWarning, match=r"1 image that has no row.*new\.png"):
        op.read_dataset(tmp_path)


def test_an_image_in_several_files_is_listed_once(tmp_path, monkeypatch):
    touch(tmp_path, "cat/c0.tif", "cat/c1.tif", "cat/c.xml", "dog/0.png")
    together = [tmp_path / "cat" / name for name in ("c1.tif", "c0.tif", "c.xml")]
    monkeypatch.setattr(folders, "files_of", lambda path: together if Path(path) in together else [Path(path)])
    expected = [str(together[0]), str(tmp_path / "dog/0.png")]
    assert op.read_dataset(tmp_path).images == list_images([tmp_path]) == expected
    assert list_images(together[1::-1]) == expected[:1]
    assert list_images(together[1:2]) == [str(together[1])]


def test_paths_start_as_they_were_given_and_overlapping_inputs_count_once(tmp_path, monkeypatch):
    fill(tmp_path, "cat dog")
    monkeypatch.chdir(tmp_path)
    assert op.read_dataset(".").images == [f"cat{os.sep}0.png", f"dog{os.sep}0.png"]
    assert list_images(["dog", ".", "cat/0.png"]) == [f"dog{os.sep}0.png", f".{os.sep}cat{os.sep}0.png"]


@pytest.mark.parametrize(
    ("name", "option"), [("", {"label_column": "x"}), ("t.csv", {"class_level": 1}), ("a.npz", {"split_column": "x"})]
)
def test_options_for_another_kind_of_data_set(tmp_path, name, option):
    touch(tmp_path, "t.csv", "a.npz")
    with pytest.raises(op.InputError, match=f"--{min(option).replace('_', '-')} doesn't apply"):
        op.read_dataset(tmp_path / name, **option)


def test_an_image_outside_the_group_folders_leaves_the_groups_in_force(tmp_path):
    fill(tmp_path, "cat/patient1 cat/patient2 dog dog/patient3")
    with pytest.warns(UserWarning, match="a group of its own"):
        groups = op.read_dataset(tmp_path).groups.tolist()
    assert groups == ["patient1", "patient2", str(tmp_path / "dog/0.png"), "patient3"]
    assert op.read_dataset(tmp_path, group_column="none").groups is None
