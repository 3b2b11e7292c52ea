"""No output takes the place of an input, of another output, or of something that isn't a file."""

import json
import os
import shutil
import stat
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image
from samples import blobs, python, shapes, write_images

import orbitpool as op

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs pipes, links and file modes")


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def project(files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "classifier", "segmenter":
        shutil.copy(getattr(files, name), name)
    images, masks = blobs(2, shape=(32, 32))
    for folder, arrays in {"scans": images, "scans/day2": images[::-1], "images": images, "masks": masks}.items():
        write_images(folder, arrays)
    for name, arrays in {"stack.tif": images, "drawn.tif": masks}.items():
        tifffile.imwrite(name, np.stack(arrays), imagej=True, metadata={"axes": "ZYX"})
    write_images("set/imagesTr", images)
    write_images("set/labelsTr", masks)
    (tmp_path / "set/dataset.json").write_text('{"labels": {"background": 0, "disc": 255}}')
    images, labels = shapes(6)
    rows = [f"{path.name},{label}\n" for path, label in zip(write_images("hub", images), labels, strict=True)]
    (tmp_path / "hub/metadata.csv").write_text("file,label\n" + "".join(rows))
    return tmp_path


@pytest.mark.parametrize(
    "line",
    [
        "predict segmenter scans -o scans/day2",
        "predict segmenter images -o images",
        "predict classifier hub -o hub/000.png",
        "predict classifier hub -o classifier",
        "predict classifier hub -o hub/metadata.csv",
        "report segmenter set/imagesTr --masks set/labelsTr -o set/dataset.json",
        "predict classifier hub/metadata.csv -o hub/metadata.csv",
        "embed classifier hub/metadata.csv -o hub/000.png",
        "report segmenter stack.tif --masks drawn.tif -o drawn.tif",
        "report segmenter images --masks masks -o masks/001.png",
        "report classifier hub -o hub/metadata.csv",
        "report classifier hub/metadata.csv -o hub/000.png",
        "train hub -o hub/metadata.csv --backbone compact",
        "train hub/metadata.csv -o hub/000.png",
        "train images --masks masks -o masks/000.png",
        "export classifier -o classifier",
    ],
)
def test_force_never_replaces_an_input(line, command, project):
    before = snapshot(project)
    assert "would overwrite the input" in command(*line.split(), "--force").err
    assert snapshot(project) == before


def test_python_never_replaces_an_input(classifier, segmenter, project):
    before, (images, labels, _) = snapshot(project), op.read_dataset("hub")
    for write in (
        lambda: op.predict_to_csv(classifier, images, images[3]),
        lambda: op.report.write_report(classifier, images, labels, images[3]),
        lambda: op.segment_to_folder(segmenter, ["images/000.png"], "images"),
    ):
        with pytest.raises(op.InputError, match="would overwrite the input"):
            write()
    assert snapshot(project) == before


@posix
def test_links_hide_no_input(command, project):
    (project / "alias").symlink_to("images")
    assert "would overwrite the input" in command("predict", "segmenter", "images", "-o", "alias", "--force").err
    (project / "job").mkdir()
    (project / "job/raw").symlink_to(project / "scans/day2")
    assert "2 images" in command("predict", "segmenter", "job", "-o", "scans", "--force").out


def test_masks_inside_the_input_folder_are_not_segmented_again(command, project):
    arguments = "predict", "segmenter", "images", "-o", "images/found", "--probabilities"
    assert "2 images" in command(*arguments).out
    assert "--force" in command(*arguments).err
    assert "2 images" in command(*arguments, "--force").out
    shutil.copy("scans/001.png", "images/found/000.png")  # Now it is the user's own.
    assert "would overwrite the input" in command(*arguments, "--force").err


@pytest.mark.parametrize("other", ["000.tif", "000_probabilities.tif"])
def test_two_outputs_never_share_a_name(other, command, project):
    Image.open("images/000.png").save(f"images/{other}")
    assert "would both give" in command("predict", "segmenter", "images", "-o", "out", "--probabilities").err
    assert not (project / "out").exists()


def test_the_demo_stays_out_of_a_users_data_set(command, project):
    shutil.copytree("images", "train/0")
    before = snapshot(project)
    assert "not one of the demo's images" in command("demo", "-o", ".", "--force").err
    assert snapshot(project) == before
    shutil.rmtree("train")
    (project / "predictions.csv").write_text("precious")
    assert "--force" in command("demo", "-o", ".").err


@posix
def test_a_pipe_gets_the_rows_and_stays_a_pipe(command, project):
    command("predict", "classifier", "images", "-o", "out.csv")
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    assert command("predict", "classifier", "images", "-o", "pipe").code == 0
    assert os.read(reader, 9999) == (project / "out.csv").read_bytes()
    os.close(reader)
    assert (project / "pipe").is_fifo()
    printed = python("-m", "orbitpool", "predict", "classifier", "images", "-o", "/dev/stdout").stdout
    assert printed == (project / "out.csv").read_text()


@posix
def test_a_private_file_stays_private_when_it_is_replaced(classifier, tmp_path):
    (tmp_path / "model").touch(0o600)
    classifier.save(tmp_path / "model")
    assert stat.S_IMODE((tmp_path / "model").stat().st_mode) == 0o600


def test_python_writers_spare_the_file_that_the_model_came_from(project):
    model, (images, labels), before = op.load("classifier"), shapes(6), snapshot(project)
    writers = {op.predict_to_csv: [images], op.report.write_report: [images, labels], op.export_onnx: []}
    for write, arguments in writers.items():
        with pytest.raises(op.InputError, match="would overwrite the input"):
            write(model, *arguments, "classifier")
    assert snapshot(project) == before


@posix
def test_a_model_on_standard_output_is_all_that_is_there(project):
    line = "-m orbitpool train hub --backbone patches --codes 8 -o /dev/stdout"
    (project / "piped").write_bytes(subprocess.check_output([sys.executable, *line.split()]))
    assert len(op.load("piped").classes_) == 3


@posix
def test_outputs_with_awkward_names(project, command):
    (project / "loop").symlink_to("loop")
    assert "leads back to itself" in command("predict", "classifier", "hub", "-o", "loop").err
    assert command("predict", "classifier", "images", "-o", "x" * 250).code == 0


def test_masks_inside_an_input_folder_are_never_taken_for_images(project, command):
    for output in "images/pred", "images/other", "elsewhere":
        assert "2 images" in command("predict", "segmenter", "images", "-o", output).out
    for masks in "masks", "images/pred":
        assert json.loads(command("evaluate", "segmenter", "images", "--masks", masks, "--json").out)["images"] == 2
    (project / "images/pred/.orbitpool-outputs.json").write_text("")
    assert "is damaged" in command("predict", "segmenter", "images", "-o", "again").err
