from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import orbitpool as op
from orbitpool.io.datasets.reading import list_images
from orbitpool.io.result_tables import write_table

pytestmark = pytest.mark.filterwarnings("error")


def images(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def table(root, header, rows, encoding="utf-8"):
    """A table of the files 0.png, 1.png, ..., each followed by its text in `rows`."""
    images(root, *(f"{number}.png" for number in range(len(rows))))
    lines = [header, *(f"{number}.png,{row}" for number, row in enumerate(rows))]
    (root / "t.csv").write_bytes("\r\n".join(lines).encode(encoding))
    return root / "t.csv"


def workbook(root, **sheets):
    book = openpyxl.Workbook()
    book.active.append(["Notes on this file"])
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(root / "t.xlsx")
    return root / "t.xlsx"


def stems(path, **options):
    return "".join(Path(file).stem for file in op.read_dataset(path, **options).images)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("label", ["dañado", "naïve €", "Größe", "5 µm – “big”", "±"])
@pytest.mark.parametrize("count", [1, 40])
def test_encodings_that_excel_writes(tmp_path, encoding, label, count):
    labels = [label, "b"] * count
    assert op.read_dataset(table(tmp_path, "file,label", labels, encoding)).labels.tolist() == labels


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("label", ["猫", "кот", "α"])
def test_other_scripts_are_not_taken_for_windows_1252(tmp_path, encoding, label):
    labels = [label, "b"] * 150
    assert op.read_dataset(table(tmp_path, "file,label", labels, encoding)).labels.tolist() == labels


@pytest.mark.parametrize("mark", ";:")
def test_a_declared_delimiter(tmp_path, mark):
    images(tmp_path, "a.png")
    (tmp_path / "t.csv").write_text(f"sep={mark}\nfile{mark}label\na.png{mark}1,5\n")
    assert op.read_dataset(tmp_path / "t.csv").labels.tolist() == ["1,5"]


def test_a_workbooks_numbers_read_as_they_are_shown(tmp_path):
    images(tmp_path, "007.png", "12.png", "1234567890123.png")
    rows = [["My cells"], [], ["id", "label", "patient"], [7, 1.0, 3], [12, 0.1 + 0.2, 3.0], [1234567890123, True, 4]]
    found = op.read_dataset(workbook(tmp_path, cells=rows))
    assert [Path(file).stem for file in found.images] == ["007", "12", "1234567890123"]
    assert (found.labels.tolist(), found.groups.tolist()) == (["1", "0.3", "TRUE"], ["3", "3", "4"])


def test_merged_cells_count_in_each_of_their_rows(tmp_path):
    images(tmp_path, "a.png", "b.png", "c.png")
    frame = pd.DataFrame({"patient": ["p", "p", "q"], "file": ["a.png", "b.png", "c.png"], "label": ["x", "y", "x"]})
    frame.set_index(["patient", "file"]).to_excel(tmp_path / "t.xlsx")
    assert op.read_dataset(tmp_path / "t.xlsx").groups.tolist() == ["p", "p", "q"]


def test_several_sheets_and_broken_workbooks(tmp_path):
    images(tmp_path, "a.png", "b.png")
    first, second = ([["file", "label"], [name, "x"]] for name in ("a.png", "b.png"))
    path = workbook(tmp_path, Test=second, Train=first)
    assert (stems(path), stems(path, split="test")) == ("a", "b")
    with pytest.raises(op.InputError, match=r"several sheets \('old', 'new'\)"):
        op.read_dataset(workbook(tmp_path, old=first, new=second))
    with pytest.raises(op.InputError, match="sheet 'cells', row 3: the label"):
        op.read_dataset(workbook(tmp_path, cells=[*first, ["b.png", "#N/A"]]))
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(op.InputError, match=r"t\.xlsx: it is damaged"):
        op.read_dataset(path)


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("file,note,label", ["ok,cat", "torn, pale,cat"]),
        ("file,note,label,", ["ok,cat,", "torn, pale,cat,"]),
        ("file,note,label,", ["ok,cat,", "torn, pale,cat"]),
        ("file,label", ["cat", "cat, young"]),
        ("file,note,label,remark", ["ok,cat,", "torn, pale,cat,"]),
        ("file,label,note,patient", ["cat,ok,p1", "cat,torn, pale,p2"]),
    ],
)
def test_an_unquoted_comma_is_refused_with_its_line(tmp_path, header, rows):
    with pytest.raises(op.InputError, match=r"line 3 has .* quotation marks"):
        op.read_dataset(table(tmp_path, header, rows))


@pytest.mark.parametrize("rows", [["cat,ok", "cat,torn, pale"], ["cat,ok,", "cat,ok,,"], ["cat", "cat,ok"]])
def test_extra_cells_that_shift_nothing(tmp_path, rows):
    assert op.read_dataset(table(tmp_path, "file,label,note", rows)).labels.tolist() == ["cat", "cat"]


@pytest.mark.parametrize("name", ["patient_id", "Subject", "Slide No.", "case", "DonorID", "plate", "fold"])
def test_columns_of_groups(tmp_path, name):
    path = table(tmp_path, f"file,label,{name}", ["a,P1", "a,P2", "b,p1 ", "b,P3"])
    assert op.read_dataset(path).groups.tolist() == ["P1", "P2", "P1", "P3"]
    assert op.read_dataset(path, group_column="none").groups is None


@pytest.mark.parametrize(
    ("header", "rows", "groups"),
    [
        ("slide,patient", ["s1,p", "s2,p", "s3,q", "s4,r"], list("ppqr")),
        ("group,patient", ["x,p", "x,q", "y,r", "y,r"], list("pqrr")),
        ("site,patient", ["1,p", "2,q", "1,r", "2,r"], list("pqrr")),
        ("case,patient_age", ["1,30", "0,31", "1,30", "0,40"], None),
    ],
)
def test_several_candidates_for_groups(tmp_path, header, rows, groups):
    path = table(tmp_path, f"file,label,{header}", [f"{label},{row}" for label, row in zip("aabb", rows, strict=True)])
    assert np.array_equal(op.read_dataset(path).groups, groups)


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("file,label,donor,slide", ["a,p,1", "a,p,2", "a,q,1"], "'donor' or 'slide'.*--group-column"),
        ("file,label,patient", ["a,p", "a,q", "a,"], "line 4: the group is empty"),
        ("file,class,category", ["a,x", "b,x"], "'class' or 'category'.*--label-column"),
        ("file,label,label", ["a,b"], "2 columns called 'label'"),
        ("file,species", ["a"], "'file', 'species'.*--label-column"),
        ("file,label,set,is_train", ["a,train,0", "a,test,1"], "--split-column"),
        ("file,label,partition", ["a,0", "a,1", "a,2"], "--split-column none"),
        ("file,label,is_valid", ["a,1", "a,1", "a,0"], "--split-column none"),
        ("file,label,split", ["a,test", "b,Test"], "no rows of the 'train' split, only test"),
        ("file,label,is_train", ["a,0", "b,0"], "no rows of the 'train' split"),
        ("file,label", ["a", "#N/A"], "line 3: the label is the spreadsheet error"),
    ],
)
def test_tables_that_need_a_decision(tmp_path, header, rows, message):
    with pytest.raises(op.InputError, match=message):
        op.read_dataset(table(tmp_path, header, rows))


def test_columns_named_by_the_user(tmp_path):
    path = table(tmp_path, "Bild,label,Größe,Tier,Teil", ["x,a,p,train", "x,b,q,train", "x,a,r,test"], "cp1252")
    found = op.read_dataset(path, file_column="bild", label_column="Größe", group_column="Tier", split_column="Teil")
    assert (found.labels.tolist(), found.groups.tolist()) == (["a", "b"], ["p", "q"])
    with pytest.raises(op.InputError, match="no column 'Hof' for --group-column"):
        op.read_dataset(path, file_column="Bild", group_column="Hof")


@pytest.mark.parametrize(
    "column",
    [
        "set train test",
        "Partition Training Validation",
        "fold train val",
        "is_train TRUE FALSE",
        "is_test 0 1",
        "is_valid False True",
        "purpose train holdout",
    ],
)
def test_columns_that_divide_a_table(tmp_path, column):
    name, training, test = column.split()
    path = table(tmp_path, f"file,label,{name}", [f"a,{training}", f"a,{test}", f"b,{training}"])
    assert (stems(path), stems(path, split="test"), stems(path, split_column="none")) == ("02", "1", "012")


@pytest.mark.parametrize("column", ["set A B", "test 0 1", "split train train", "phase G1 M"])
def test_columns_that_divide_nothing(tmp_path, column):
    name, *values = column.split()
    path = table(tmp_path, f"file,label,{name}", [f"a,{value}" for value in values])
    assert stems(path) == stems(path, split="test") == "01"


def test_test_rows_need_no_labels_for_training(tmp_path):
    assert stems(table(tmp_path, "file,label,split", ["a,train", ",test"])) == "0"


@pytest.mark.parametrize("split", ["train", "test"])
def test_a_group_on_both_sides_is_named(tmp_path, split):
    path = table(tmp_path, "file,label,group,split", ["a,p,train", "b,q,train", "a,q,test", "b,r,test"])
    with pytest.warns(UserWarning, match=r"both training and test images \(q\)"):
        assert len(op.read_dataset(path, split=split).images) == 2


def test_rows_in_a_test_folder(tmp_path):
    images(tmp_path, "cat/a.png", "test/cat/b.png")
    (tmp_path / "t.csv").write_text("file,label\ncat/a.png,cat\ntest/cat/b.png,cat\n")
    with pytest.warns(UserWarning, match="left out"):
        assert stems(tmp_path / "t.csv") == "a"
    assert stems(tmp_path / "t.csv", split="test") == "b"
    (tmp_path / "t.csv").write_text("file,label\ntest/cat/b.png,cat\n")
    with pytest.warns(UserWarning, match="in a test folder, but is read for training"):
        op.read_dataset(tmp_path / "t.csv")


@pytest.mark.parametrize(
    "labels",
    [
        [f"{n * 0.37:.2f}" for n in range(60)],
        [f"{n * 0.37:.2f}" for n in range(10)],
        [f'"{n},{n % 7} mm"' for n in range(40)] + ["NA"],
        [f"{n % 40 / 10}" for n in range(200)],
        [str(n * n + 100) for n in range(60)],
        [str(age) for age in np.random.default_rng(0).integers(20, 90, 150)],
    ],
)
def test_measurements_are_no_classes(tmp_path, labels):
    with pytest.raises(op.InputError, match=r"'label' .* looks like measurements"):
        op.read_dataset(table(tmp_path, "file,label", labels))


@pytest.mark.parametrize(
    "labels",
    [
        [str(n) for n in range(200)] * 2,
        [str(9000 + 37 * n) for n in range(200)] * 2,
        [str(n) for n in range(1, 61)] + ["1", "2"] * 5,
        ["0.5", "1.0", "1.5"],
        ["1.1", "1.10", "001", "1"] * 2,
    ],
)
def test_numbers_that_are_classes(tmp_path, labels):
    assert op.read_dataset(table(tmp_path, "file,label", labels)).labels.tolist() == labels


def test_naming_the_column_settles_doubtful_numbers(tmp_path):
    labels = [f"{n}.1" for n in range(30)] * 4
    with pytest.raises(op.InputError, match="--label-column"):
        op.read_dataset(path := table(tmp_path, "file,label", labels))
    assert op.read_dataset(path, label_column="label").labels.tolist() == labels


@pytest.mark.parametrize(
    ("typed", "read", "message"),
    [
        (["cat", "Cat ", "cat", "a\u00a0 b", "A b"], ["cat", "cat", "cat", "a b", "a b"], "'Cat' as 'cat'"),
        (["1", "1.0", "2"], ["1", "1", "2"], "'1.0' as '1'"),
        (["AA", "Aa", "aa", "B", "b"], ["AA", "Aa", "aa", "B", "b"], "differ only by case"),
        (["EU", "NA", "None"], ["EU", "NA", "None"], r"'NA' \(1\), which is read as a class"),
    ],
)
def test_labels_as_people_type_them(tmp_path, typed, read, message):
    with pytest.warns(UserWarning, match=message):
        assert op.read_dataset(table(tmp_path, "file,label", typed)).labels.tolist() == read


def test_a_repeated_row_counts_once_unless_it_disagrees(tmp_path):
    images(tmp_path, "a.png", "b.png")
    (tmp_path / "t.csv").write_text("file,label\na.png,x\nb.png,y\n./a.png,x\n")
    assert stems(tmp_path / "t.csv") == "ab"
    (tmp_path / "t.csv").write_text("file,label,split\na.png,x,train\na,x,test\n")
    with pytest.raises(op.InputError, match="line 3: a is both 'train' and 'test'"):
        op.read_dataset(tmp_path / "t.csv")


@pytest.mark.parametrize("absolute", [False, True])
def test_predictions_are_read_back_as_labels(tmp_path, monkeypatch, absolute):
    labels = ["+ve", "-ve", "=x", "@y", "-1", "+", "'+quoted", "'tis"]
    files = [f"-new/+{number}.png" for number in range(len(labels))]
    images(tmp_path, *files)
    monkeypatch.chdir(tmp_path)
    files = [str(tmp_path / file if absolute else Path(file)) for file in files]
    write_table("out/run/p.csv", ["file", "label", "confidence"], zip(files, labels, [0.5] * 8, strict=True))
    found = op.read_dataset("out/run/p.csv")
    assert (found.images, found.labels.tolist()) == (files, labels)
    assert list_images(["out/run/p.csv"]) == files


def test_a_table_of_files_to_predict(tmp_path):
    images(tmp_path, "x/a.png", "x/b.png", "c.png")
    (tmp_path / "t.csv").write_text("scan;split\nb;test\ngone.png;train\nx/a.png;train\n")
    expected = [str(tmp_path / name) for name in ("c.png", "x/b.png", "gone.png", "x/a.png")]
    assert list_images([tmp_path / "c.png", tmp_path / "t.csv", tmp_path / "x"], file_column="scan") == expected
    with pytest.raises(op.InputError, match="--file-column"):
        list_images([tmp_path / "t.csv"])
    with pytest.raises(op.InputError, match="--file-column doesn't apply"):
        list_images([tmp_path / "x"], file_column="scan")
    assert list_images([workbook(tmp_path, files=[["File name"], ["c.png"]])]) == expected[:1]


def test_an_absolute_path_with_accents_as_macos_writes_them(tmp_path):
    images(tmp_path, "\u00e9.png")
    (tmp_path / "t.csv").write_text(f"file,label\n{tmp_path}/e\u0301.png,x\n", "utf-8")
    assert Path(op.read_dataset(tmp_path / "t.csv").images[0]).samefile(tmp_path / "\u00e9.png")


def test_a_column_of_plates_is_not_dropped_for_a_blank_cell_or_for_one_plate_a_class(tmp_path):
    with pytest.raises(op.InputError, match="the group is empty"):
        op.read_dataset(table(tmp_path, "file,label,plate", ["a,1", "a,2", "b,1", "b,"]))
    one_each = table(tmp_path, "file,label,plate", ["a,1", "a,1", "b,2", "b,2"])
    assert op.read_dataset(one_each).groups.tolist() == list("1122")
    with_wells = table(tmp_path, "file,label,plate,well", ["a,1,x", "a,1,y", "b,2,z", "b,2,z"])
    assert op.read_dataset(with_wells).groups.tolist() == list("xyzz")
