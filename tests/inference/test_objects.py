import csv
import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from samples import same_objects, touching, turns, write_images

import orbitpool as op
from orbitpool.inference.crops import crops_of
from orbitpool.io.images.sources import Images
from orbitpool.io.masks import large


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch, object_model):
    monkeypatch.chdir(tmp_path)
    object_model.save("model")


def read(path):
    return list(csv.DictReader(Path(path).read_text("utf-8").splitlines()))


def test_tables_outlines_and_crops(object_model, command):
    images = [*touching(2, 1)[0], np.full((30, 30), 20, np.uint8)]
    write_images("in", images)
    Path("in/broken.png").write_text("no image")
    arguments = "predict", "model", "in", "-o", "out", "--crops", "--rois", "--geojson", "--overlays"
    assert "broken.png" in command(*arguments).err
    Path("in/broken.png").unlink()
    assert command(*arguments).code == 0  # It may replace its own tables.
    found, rows = object_model.predict(images), read("out/objects.csv")
    assert list(rows[0])[:7] == ["file", "slice", "object", "class", "area", "x", "y"]
    assert [int(row["count"]) for row in read("out/images.csv")] == [found[0].max(), found[1].max(), 0]
    assert float(read("out/images.csv")[0]["covered"]) == pytest.approx((found[0] > 0).mean(), abs=1e-6)
    assert (Image.open("out/000.png").mode, (np.asarray(Image.open("out/000.png")) == found[0]).all()) == ("I;16", True)
    assert float(rows[2]["mean_0"]) == pytest.approx(images[0][found[0] == 3].mean())
    for name in "000_rois.zip", "000.geojson":
        assert (next(object_model.true_objects(Images(images[:1]), [f"out/{name}"])) == found[0]).all()
    assert sorted(path.name for path in Path("out/crops").iterdir()) == sorted(row["crop"] for row in rows)

    Path("out/crops/round").mkdir()
    Path("out/crops/000_1.png").rename("out/crops/round/000_1.png")
    Path("out/crops/000_999.png").write_text("from an earlier model")
    assert command(*arguments, "--force").code == 0
    assert (Path("out/crops/round/000_1.png").exists(), Path("out/crops/000_999.png").exists()) == (True, False)
    assert "mixed with the input" in command("predict", "model", "in", "-o", "in/out", "--crops").err


def test_a_classifier_of_crops_gives_each_object_its_class(command):
    write_images("in", touching(3, 1)[0])
    command("predict", "model", "in", "-o", "first", "--crops")
    rows = read("first/objects.csv")
    kinds = ["bright" if float(row["mean_0"]) > 135 else "dim" for row in rows]
    crops = [f"first/crops/{row['crop']}" for row in rows]
    (classifier := op.TIPoolClassifier(backbone="compact", effort="quick", random_state=0)).fit(crops, kinds).save(
        "kinds"
    )
    assert command("predict", "model", "in", "-o", "out", "--classify-with", "kinds").code == 0
    answers = [row["class"] for row in read("out/objects.csv")]
    assert answers == classifier.predict(crops).tolist()
    assert sum(int(row["count_dim"]) for row in read("out/images.csv")) == answers.count("dim") > 5
    assert "takes a classifier" in command("predict", "model", "in", "-o", "other", "--classify-with", "model").err


def test_crops_turn_with_the_image_and_show_one_object():
    (image,), (labels,) = touching(1)
    numbers = list(range(1, labels.max() + 1))
    each = [
        list(crops_of(own, turned[..., None], numbers)) for own, turned in zip(turns(labels), turns(image), strict=True)
    ]
    for number, crops in zip(numbers, zip(*each, strict=True), strict=True):
        assert all((crop[..., 0] == turned).all() for crop, turned in zip(crops, turns(crops[0][..., 0]), strict=True))
        assert (crops[0] > 50).sum() == (image[labels == number] > 50).sum()


def test_a_large_scene_has_the_objects_of_the_whole_image(object_model, monkeypatch):
    (image,), _ = touching(1, 4, shape=(150, 640))
    tifffile.imwrite("scene.tif", image, tile=(32, 32), resolution=(20_000, 20_000), resolutionunit="centimeter")
    op.segment_to_folder(object_model, ["scene.tif"], "whole")
    monkeypatch.setattr(large, "LARGE_PIXELS", 0)
    monkeypatch.setattr(large, "TILE", 112)
    assert op.segment_to_folder(object_model, ["scene.tif"], "tiled", geojson=True) == []
    whole, tiled = (tifffile.imread(f"{name}/scene.tif") for name in ("whole", "tiled"))
    assert same_objects(whole, tiled)
    tables = [read(f"{name}/objects.csv") for name in ("whole", "tiled")]
    assert all((tiled == int(row["object"])).sum() == int(row["area"]) for row in tables[1])
    first, second = (sorted(tuple((row | {"object": ""}).values()) for row in table) for table in tables)
    assert first == second
    assert (next(object_model.true_objects(Images([image]), ["tiled/scene.geojson"])) == tiled).all()


def test_the_other_commands(command):
    for name, arrays in zip(["images", "masks"], touching(2, 1), strict=True):
        write_images(name, arrays)
    scores = json.loads(command("evaluate", "model", "images", "--masks", "masks", "--json").out)
    assert scores["f1"] >= scores["ap"] > 0.6
    assert scores["invariance"]["exact"] < 1e-4
    assert command("report", "model", "images", "--masks", "masks").code == 0
    assert "joined to a neighbour" in Path("report.html").read_text("utf-8")
    assert command("export", "model", "-o", "model.onnx").code == 0
    assert "--threshold" in command("train", "images", "--masks", "masks", "--instances", "--threshold", 1).err
