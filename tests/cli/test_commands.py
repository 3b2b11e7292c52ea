import csv
import json
import shutil

import numpy as np
import pytest
import tifffile
from samples import blobs, python, shapes, turns, write_images

import orbitpool as op


def rows(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


@pytest.mark.parametrize("backbone", [["compact"], ["patches", "--codes", 16]])
def test_train_evaluate_predict(backbone, command, files, tmp_path):
    model, table = tmp_path / "model.safetensors", tmp_path / "out.csv"
    trained = command("train", files.shapes, "-o", model, "--effort", "quick", "--backbone", *backbone)
    assert trained.code == 0
    assert "30 images in 3 classes" in trained.out
    assert "Held-out accuracy" in trained.out
    assert "left" in trained.err
    assert [path.name for path in tmp_path.iterdir()] == ["model.safetensors"]
    scores = json.loads(command("evaluate", model, files.shapes, "--json").out)
    assert scores["accuracy"] > 0.8
    assert scores["invariance"]["exact"] < 1e-4 < scores["invariance"]["other_angles"]
    assert "Balanced accuracy" in command("evaluate", model, files.shapes).out
    paths = write_images(tmp_path / "turned", turns(shapes(1, 7, size=None)[0][0]))
    assert command("predict", model, tmp_path / "turned", "-o", table).code == 0
    found = rows(table)
    assert list(found[0]) == ["file", "label", "confidence", "p_bar", "p_corner", "p_wedge", "novelty", "unfamiliar"]
    assert [row["file"] for row in found] == list(map(str, paths))
    assert np.allclose([float(row["p_bar"]) for row in found], op.load(model).predict_proba(paths[:1])[0, 0], atol=1e-5)
    assert json.loads(command("info", model, "--json").out)["processes"] == 1


def test_classes_are_matched_by_name(command, files, tmp_path):
    shutil.copytree(files.shapes / "wedge", tmp_path / "wedge")
    assert json.loads(command("evaluate", files.classifier, tmp_path, "--json").out)["accuracy"] > 0.8
    (tmp_path / "wedge").rename(tmp_path / "star")
    assert "no class 'star'" in command("evaluate", files.classifier, tmp_path).err


def test_folds(command, files, tmp_path):
    result = command(
        "train", files.shapes, "-o", tmp_path / "m", "--backbone", "compact", "--effort", "quick", "--folds", 2
    )
    assert "Cross-validated accuracy" in result.out
    assert "30 images)" in result.out


def test_embed(command, files, classifier, tmp_path):
    command("embed", files.classifier, files.shapes / "bar", "-o", tmp_path / "f.csv")
    first = rows(tmp_path / "f.csv")[0]
    assert np.allclose(
        classifier.transform([first.pop("file")])[0], [float(value) for value in first.values()], atol=1e-4
    )


def test_nothing_is_replaced_without_force(command, files, tmp_path):
    (output := tmp_path / "out").write_text("precious")
    for arguments in ("train", files.shapes), ("predict", files.classifier, files.shapes), ("export", files.classifier):
        assert "--force" in command(*arguments, "-o", output).err
    assert output.read_text() == "precious"
    assert command("predict", files.classifier, files.shapes, "-o", output, "--force").code == 0


def test_a_corrupt_image_stops_training_but_not_prediction(command, files, tmp_path):
    shutil.copytree(files.shapes, tmp_path / "data")
    (tmp_path / "data/bar/broken.png").write_bytes((files.shapes / "bar/000.png").read_bytes()[:80])
    trained = command("train", tmp_path / "data", "-o", tmp_path / "model", "--backbone", "compact")
    predicted = command("predict", files.classifier, tmp_path / "data", "-o", tmp_path / "out.csv")
    for result in trained, predicted:
        assert result.code == 1
        assert "broken.png" in result.err.splitlines()[-1]
    assert "Training" not in trained.err
    assert len(rows(tmp_path / "out.csv")) == 30


def test_errors_are_one_line_and_help_needs_no_torch(tmp_path):
    result = python("-m", "orbitpool", "train", "nowhere", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (1, "Error: Can't read nowhere: there is no such file or folder.\n")
    result = python("-X", "importtime", "-m", "orbitpool", "--help")
    assert "predict" in result.stdout
    assert "torch" not in result.stderr
    assert "numpy" not in result.stderr


def test_a_stack_is_never_silently_one_slice(command, files, tmp_path):
    images, labels = shapes(3, 4)
    tifffile.imwrite(tmp_path / "z.tif", np.stack(images), imagej=True, metadata={"axes": "ZYX"})
    arguments = "predict", files.classifier, tmp_path / "z.tif", "-o", tmp_path / "out.csv"
    assert "--each-slice" in command(*arguments).err
    command(*arguments, "--each-slice")
    assert [(row["file"][-3:], row["label"]) for row in rows(tmp_path / "out.csv")] == [
        (f"[{k}]", labels[k]) for k in range(3)
    ]


def test_segmenting_a_stack_keeps_its_pixel_size(command, tmp_path):
    images, masks = map(np.stack, blobs(5, shape=(32, 32)))
    tifffile.imwrite(
        tmp_path / "z.tif", images, imagej=True, resolution=(4, 4), metadata={"axes": "ZYX", "unit": "um", "spacing": 2}
    )
    tifffile.imwrite(tmp_path / "masks.tif", masks)
    model, out = tmp_path / "model", tmp_path / "out"
    assert (
        command("train", tmp_path / "z.tif", "--masks", tmp_path / "masks.tif", "-o", model, "--effort", "quick").code
        == 0
    )
    assert command("predict", model, tmp_path / "z.tif", "-o", out, "--probabilities", "--objects").code == 0
    with tifffile.TiffFile(out / "z.tif") as file:
        found = file.asarray()
        assert (file.pages.first.resolution, file.imagej_metadata["unit"], file.imagej_metadata["spacing"]) == (
            (4, 4),
            "um",
            2,
        )
    assert (found == masks).mean() > 0.97
    assert np.array_equal(op.read_image(out / "z_probabilities.tif").argmax(-1) * 255, found)
    first = [row for row in rows(out / "objects.csv") if row["slice"] == "0"]
    areas = np.array([int(row["area"]) for row in first])
    assert areas.sum() == (found[0] > 0).sum()
    assert np.average([float(row["x"]) for row in first], weights=areas) == pytest.approx(
        np.nonzero(found[0])[1].mean()
    )


def test_segmenting_a_folder(command, files, segmenter, tmp_path):
    assert command("predict", files.segmenter, files.images, "-o", tmp_path).code == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["000.png", "001.png", "002.png"]
    assert np.array_equal(op.read_image(tmp_path / "001.png"), segmenter.predict([files.images / "001.png"])[0])
    scores = json.loads(command("evaluate", files.segmenter, files.images, "--masks", files.masks, "--json").out)
    assert scores["dice"] > scores["iou_by_class"][1] > 0.8
    assert "Pixel error" in command("evaluate", files.segmenter, files.images, "--masks", files.masks).out


@pytest.mark.parametrize("kind", ["tiff", 2, 3])
def test_large_images_are_segmented_tile_by_tile(kind, command, files, segmenter, tmp_path, monkeypatch):
    zarr = pytest.importorskip("zarr")
    monkeypatch.setattr("orbitpool.io.masks.large.TILE", 128)
    monkeypatch.setattr("orbitpool.io.masks.large.LARGE_PIXELS", 1000)
    (image,), _ = blobs(1, shape=(150, 333), radius=30)
    path = tmp_path / ("big.tif" if kind == "tiff" else "big.ome.zarr")
    if kind == "tiff":
        tifffile.imwrite(path, image, tile=(64, 64))
    else:
        scales = {"multiscales": [{"axes": [{"name": name} for name in "cyx"], "datasets": [{"path": "full"}]}]}
        zarr.create_group(path, zarr_format=kind, attributes=scales if kind == 2 else {"ome": scales}).create_array(
            "full", data=image[None]
        )
    assert command("predict", files.segmenter, path, "-o", tmp_path / "out").code == 0
    output = tmp_path / "out" / path.name
    found = tifffile.imread(output) if kind == "tiff" else zarr.open_group(output)["0"][0]
    assert np.array_equal(found, segmenter.predict([image])[0])


def test_demo(command, tmp_path):
    result = command("demo", "-o", tmp_path)
    assert [line.split()[1] for line in result.out.splitlines() if line[:1].isdigit()] == ["4"] * 9
    assert (tmp_path / "turning.png").exists()


def test_a_table_with_its_own_column_names_trains_and_predicts(command, tmp_path):
    images, labels = shapes(12, size=16)
    lines = [
        f"{path.name};{label};é{k // 2}\n"
        for k, (path, label) in enumerate(zip(write_images(tmp_path, images), labels, strict=True))
    ]
    (tmp_path / "t.csv").write_text("Bild;Art;Tier\n" + "".join(lines), "cp1252")
    model, columns = tmp_path / "model", ["--file-column", "Bild", "--label-column", "Art", "--group-column", "Tier"]
    trained = command("train", tmp_path / "t.csv", *columns, "-o", model, "--backbone", "patches", "--codes", 8)
    assert "They come from 6 groups" in trained.out
    command("predict", model, tmp_path / "t.csv", *columns[:2], "-o", tmp_path / "out.csv")
    assert [row["label"] for row in rows(tmp_path / "out.csv")] == op.load(model).predict(images).tolist()
    assert "--background doesn't apply" in command("evaluate", model, tmp_path / "t.csv", "--background", 0).err


def test_black_objects_and_flawless_parts_through_the_commands(command, tmp_path):
    images, masks = blobs(4, shape=(32, 32), radius=4)
    write_images(tmp_path / "images", [*images, np.full((32, 32), 60, np.uint8)])
    write_images(tmp_path / "masks", [255 - mask for mask in masks])
    data, model = (tmp_path / "images", "--masks", tmp_path / "masks", "--missing-masks", "empty"), tmp_path / "model"
    trained = command("train", *data, "-o", model, "--effort", "quick").out.splitlines()
    assert trained[0] == "4 images with masks, and 1 that are all background"
    assert [line.split()[0] for line in trained if line.endswith("  background")] == ["255"]
    for option, background, scored in ([], 255, 0), (["--background", 0], 0, 1):
        scores = json.loads(command("evaluate", model, *data, *option, "--json").out)
        assert (scores["background"], scores["dice"]) == (background, scores["dice_by_class"][scored])
    assert command("report", model, *data, "-o", tmp_path / "page.html").code == 0
    (tmp_path / "list.csv").write_text("file\nimages/000.png\n")
    command("predict", model, tmp_path / "list.csv", "-o", tmp_path / "out", "--objects")
    assert {row["class"] for row in rows(tmp_path / "out/objects.csv")} == {"0"}


def test_a_grey_model_does_not_blend_three_slices(command, files, segmenter, tmp_path):
    images = np.stack(blobs(3, shape=(32, 32))[0])
    tifffile.imwrite(tmp_path / "z.tif", images, photometric="rgb", planarconfig="separate")
    arguments = "predict", files.segmenter, tmp_path / "z.tif", "-o", tmp_path / "out"
    assert "--channel-axis none" in command(*arguments).err
    command(*arguments, "--channel-axis", "none")
    assert np.array_equal(op.read_image(tmp_path / "out/z.tif", channel_axis="none"), segmenter.predict(images))
