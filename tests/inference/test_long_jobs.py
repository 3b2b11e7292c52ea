"""Predictions into files, when they are interrupted and when things change before they go on."""

import copy
import os
import shutil

import numpy as np
import pytest
from PIL import Image
from samples import blobs, interrupt, shapes, write_images

import orbitpool as op
from orbitpool.inference import image_masks
from orbitpool.inference import tables as to_tables
from orbitpool.inference.jobs import Job
from orbitpool.io.outputs import locked, work_path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def negated(model):
    """The same header over other weights."""
    other = copy.deepcopy(model)
    for parameter in other.network_.head.parameters():
        parameter.data.neg_()
    return other


@pytest.fixture
def half_classified(classifier, monkeypatch, tmp_path):
    """Twenty files, of which the first twelve are done in three pieces; and the list of the pieces done."""
    paths = write_images(tmp_path / "images", shapes(20)[0])
    monkeypatch.setattr(to_tables, "PIECE", 4)
    pieces = interrupt(monkeypatch, Job, "_do_piece", 3)
    with pytest.raises(KeyboardInterrupt):
        op.predict_to_csv(classifier, paths, tmp_path / "out/a.csv")
    assert not (tmp_path / "out/a.csv").exists()
    return paths, pieces


def assert_equals_an_unbroken_run(model, paths, tmp_path):
    op.predict_to_csv(model, paths, tmp_path / "unbroken/a.csv")
    assert contents(tmp_path / "out") == contents(tmp_path / "unbroken")


@pytest.mark.parametrize("resume", [True, False])
def test_finished_pieces_are_kept(classifier, half_classified, resume, tmp_path):
    paths, pieces = half_classified
    for path in paths:
        os.utime(path, (0, 0))  # As when the files are copied to a cluster's scratch disk again.
    with next((tmp_path / "out").iterdir()).open("a") as journal:
        journal.write('0badc0de{"torn')
    op.predict_to_csv(classifier, paths, tmp_path / "out/a.csv", resume=resume)
    assert len(pieces) == 5
    assert_equals_an_unbroken_run(classifier, paths, tmp_path)


def test_a_replaced_image_is_classified_again(classifier, half_classified, tmp_path):
    paths, pieces = half_classified
    status = paths[0].stat()
    shutil.copy(paths[1], paths[0])
    os.utime(paths[0], ns=(status.st_atime_ns, status.st_mtime_ns))
    op.predict_to_csv(classifier, paths, tmp_path / "out/a.csv", resume=True)
    assert len(pieces) == 6
    assert_equals_an_unbroken_run(classifier, paths, tmp_path)


def test_another_models_answers_are_never_kept(classifier, half_classified, tmp_path):
    paths, other = half_classified[0], negated(classifier)
    with pytest.raises(op.InputError, match="another model"):
        op.predict_to_csv(other, paths, tmp_path / "out/a.csv", resume=True)
    op.predict_to_csv(other, paths, tmp_path / "out/a.csv")
    assert_equals_an_unbroken_run(other, paths, tmp_path)


def test_changed_arrays_are_classified_again(classifier, monkeypatch, tmp_path):
    monkeypatch.setattr(to_tables, "PIECE", 4)
    interrupt(monkeypatch, Job, "_do_piece", 1)
    with pytest.raises(KeyboardInterrupt):
        op.predict_to_csv(classifier, shapes(8)[0], tmp_path / "out/a.csv")
    op.predict_to_csv(classifier, shapes(8, 1)[0], tmp_path / "out/a.csv", resume=True)
    assert_equals_an_unbroken_run(classifier, shapes(8, 1)[0], tmp_path)


@pytest.fixture
def half_segmented(command, files, monkeypatch, tmp_path):
    """A command that was stopped just after it wrote the fourth of six masks. The third image was damaged."""
    paths = write_images(tmp_path / "images", blobs(7)[0])
    paths[2].write_bytes(b"damaged")
    written = interrupt(monkeypatch, image_masks, "write_mask", 4)
    arguments = "predict", files.segmenter, tmp_path / "images", "--objects", "-o"
    assert command(*arguments, tmp_path / "out").code == 130
    return paths, written, arguments


def test_resuming_masks_redoes_exactly_what_has_changed(command, half_segmented, tmp_path):
    paths, written, arguments = half_segmented
    for path in paths[0], paths[2]:
        shutil.copy(paths[6], path)
    (tmp_path / "out/001.png").unlink()
    assert command(*arguments, tmp_path / "out", "--resume", "--tile-size", 64).code == 0
    assert [int(call[0].stem) for call in written[4:]] == [0, 1, 2, 4, 5, 6]
    command(*arguments, tmp_path / "unbroken")
    assert contents(tmp_path / "out") == contents(tmp_path / "unbroken")


def test_resuming_spares_a_mask_that_was_corrected_by_hand(command, half_segmented, tmp_path):
    Image.fromarray(np.zeros((5, 5), np.uint8)).save(tmp_path / "out/001.png")
    assert "001.png exists" in command(*half_segmented[2], tmp_path / "out", "--resume").err
    assert op.read_image(tmp_path / "out/001.png").shape == (5, 5)


def test_one_output_has_one_run(command, files, tmp_path):
    for output, anchor, arguments in [
        (tmp_path / "a", tmp_path / "a", ["predict", files.classifier, files.shapes]),
        (tmp_path / "b", tmp_path / "b", ["train", files.shapes]),
        (tmp_path / "c", tmp_path / "c", ["report", files.classifier, files.shapes]),
        (tmp_path / "d", tmp_path / "d/objects.csv", ["predict", files.segmenter, files.images]),
    ]:
        with locked(work_path(anchor, "lock"), output):
            assert "Another run is writing" in command(*arguments, "-o", output, "--force").err
    assert list(tmp_path.iterdir()) == []


def test_a_repaired_file_is_all_that_is_done_again(classifier, segmenter, monkeypatch, tmp_path):
    monkeypatch.setattr(to_tables, "PIECE", 1)
    pieces = interrupt(monkeypatch, Job, "_do_piece")
    paths = write_images(tmp_path / "images", blobs(3)[0])
    whole = paths[1].read_bytes()
    for run in (
        lambda folder: op.predict_to_csv(classifier, paths, tmp_path / folder / "a.csv", force=False),
        lambda folder: op.segment_to_folder(segmenter, paths, tmp_path / folder, objects=True, force=False),
    ):
        paths[1].write_bytes(whole[:50])
        assert len(run("first")) == 1
        (tmp_path / "first").rename(tmp_path / "renamed")
        paths[1].write_bytes(whole)
        pieces.clear()
        assert run("renamed") == []
        assert len(pieces) == 1
        run("unbroken")
        assert contents(tmp_path / "renamed") == contents(tmp_path / "unbroken")
        for folder in "renamed", "unbroken":
            shutil.rmtree(tmp_path / folder)
