import csv
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from samples import blobs, shapes, write_images

import orbitpool as op
from orbitpool.analysis.covering import cover
from orbitpool.io import feature_cache
from orbitpool.io.datasets.sorted_copies import folder_name
from orbitpool.nn.models import PooledNetwork

BLANKS = [np.full((24, 24), level, np.uint8) for level in range(40)]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORBITPOOL_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def computed(monkeypatch):
    """The sizes of the batches whose rough features are computed."""
    sizes, original = [], PooledNetwork.rough_features
    monkeypatch.setattr(PooledNetwork, "rough_features", lambda self, x: (sizes.append(len(x)), original(self, x))[1])
    return sizes


def copies(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("[!.]*") if path.is_file())


def test_lazy_greedy_covering_picks_what_plain_greedy_picks():
    points, weights = torch.nn.functional.normalize(torch.randn(60, 5)), torch.rand(60)
    similarities, picks = (points @ points.T).clamp(min=0).double(), []
    for _ in range(8):
        picks.append(max(range(60), key=lambda point: similarities[[*picks, point]].amax(0) @ weights.double()))
    assert cover(points, weights, 8) == picks


def test_suggestions_find_a_rare_kind_behind_junk_and_skip_what_is_labelled(classifier):
    ordinary, training, rare = shapes(300, 3, size=None)[0], shapes(60, size=None)[0], blobs(6, shape=(24, 24))[0]
    chosen = op.suggest(classifier, rare + BLANKS + training + ordinary + rare, 12)
    assert len(set(chosen % 406)) == 12
    assert (chosen % 406 < 6).sum() >= 1
    assert 1 <= ((chosen >= 6) & (chosen < 46)).sum() <= 4
    assert not ((chosen >= 46) & (chosen < 106)).any()
    assert sorted(op.suggest(classifier, training[:5] + ordinary[:2], 5)) == [5, 6]


@pytest.mark.usefixtures("untrained")
def test_a_first_batch_has_every_kind():
    pool = shapes(30)[0] + blobs(4, shape=(24, 24))[0] + BLANKS[:4]
    assert set(np.searchsorted([30, 34], op.suggest(None, pool, 6), side="right")) == {0, 1, 2}


def test_the_cache_outlives_an_update_and_notices_a_changed_file(files, computed):
    model, paths = op.load(files.classifier), write_images("pool", shapes(40, 3)[0])
    first = op.suggest(model, paths, 4)
    assert np.array_equal(op.suggest(model, paths, 4), first)
    op.suggest(model.update(*shapes(3, 9)), paths, 4)
    assert sum(computed) == 40
    changed = next(index for index in range(40) if index not in first)
    times = paths[changed].stat()
    Image.fromarray(BLANKS[0]).save(paths[changed])
    os.utime(paths[changed], ns=(times.st_atime_ns, times.st_mtime_ns))
    assert changed in op.suggest(model, paths, 4)
    assert sum(computed) == 41
    op.suggest(op.load(files.patch_model), paths, 4)
    assert sum(computed) == 81


def test_old_caches_make_room_and_a_damaged_one_is_named(classifier, patch_model, monkeypatch):
    monkeypatch.setattr(feature_cache, "MOST_BYTES", 1)
    for model in patch_model, classifier:
        op.suggest(model, shapes(5, 3)[0], 2)
    (kept,) = Path("cache").iterdir()
    kept.write_text("damaged" * 100)
    with pytest.raises(op.InputError, match=f"{kept.name}.*Delete it"):
        op.suggest(classifier, shapes(5, 3)[0], 2)


def test_a_round_from_suggesting_to_updating(files, command):
    write_images("pool/a", shapes(30, 3)[0])
    write_images("pool/b", blobs(6, shape=(24, 24))[0])
    Path("pool/a/broken.png").write_text("no image")
    originals = {path: path.read_bytes() for path in Path("pool").rglob("*.png")}
    result = command("suggest", "--model", files.classifier, "pool", "-n", 36, "-o", "labelled/round1")
    assert (result.code, "broken.png" in result.err, len(copies("labelled"))) == (1, True, 36)
    Path("labelled/round1/spots").mkdir()
    strangers = {contents for path, contents in originals.items() if path.parent.name == "b"}
    for number, path in enumerate(list(Path("labelled").rglob("*.png"))):
        if path.read_bytes() in strangers:
            path.rename(f"labelled/round1/spots/{number}.png")
    assert "nothing to suggest" in command("suggest", "--model", files.classifier, "pool", "-o", "labelled/round1").out
    result = command("train", "labelled", "--from", files.classifier, "-o", "next", "--recall", "spots=0.9")
    assert (result.code, "too few to promise" in result.out) == (0, True)
    assert set(op.load("next").predict(blobs(4, 5, shape=(24, 24))[0])) == {"spots"}
    assert originals == {path: path.read_bytes() for path in Path("pool").rglob("*.png")}
    for options, message in (
        (["--effort", "quick"], "--effort doesn't apply"),
        (["--recall", "cat=0.9"], "no class 'cat'"),
    ):
        assert message in command("train", "labelled", "--from", files.classifier, "-o", "other", *options).err
    afresh = "train", "labelled", "--backbone", "compact", "--effort", "quick", "--force"
    assert "suggested for being hard" in command(*afresh).out


def test_sorting_keeps_namesakes_and_corrections(files, command):
    images, labels = shapes(6, 3)
    write_images("in/a", images[:3])
    write_images("in/b", images[3:])
    arguments = "predict", files.classifier, "in", "-o", "out.csv", "--force", "--sort-into"
    assert command(*arguments, "sorted").code == 0
    assert copies("sorted") == sorted(f"{labels[k]}/00{k}{end}.png" for k in range(3) for end in ("", " (2)"))
    assert [row["label"] for row in csv.DictReader(Path("out.csv").read_text().splitlines())] == labels.tolist()
    shutil.move("sorted/bar/000.png", "sorted/wedge")
    corrected = copies("sorted")
    assert "6 of the images were in sorted already" in command(*arguments, "sorted").err
    assert copies("sorted") == corrected
    for folder in "in/sorted", ".":
        assert "would be mixed with the input" in command(*arguments, folder).err


@pytest.mark.parametrize("channels", [1, 3, 5])
def test_slices_and_arrays_are_copied_with_their_pixels(channels):
    stack = np.random.default_rng(0).integers(60000, size=(2, channels, 9, 11), dtype=np.uint16)
    tifffile.imwrite("stack.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    slices = op.TIPoolClassifier().as_images(["stack.tif"], fitting=True).each_slice()
    assert op.suggest_to_folder(None, slices, "out", 5) == (2, [])
    assert op.suggest_to_folder(None, list(np.moveaxis(stack, 1, 3))[:1], "other", 5) == (1, [])
    assert copies("out") == ["_unsorted/stack[0].tif", "_unsorted/stack[1].tif"]
    for path, plane in ("out/_unsorted/stack[1].tif", 1), ("other/_unsorted/image 0.tif", 0):
        assert np.array_equal(np.atleast_3d(op.read_image(path)), np.moveaxis(stack[plane], 0, 2))
    assert op.suggest_to_folder(None, slices, "out", 5) == (0, [])


def test_batches_read_as_one_data_set_without_unsorted_images_or_empty_classes():
    for batch, seed in ("round1", 0), ("round2", 1):
        op.suggest_to_folder(None, shapes(3, seed)[0], f"labelled/{batch}", 3)
    with pytest.raises(op.InputError, match="all still in _unsorted"):
        op.read_dataset("labelled")
    for batch, name, number in ("round1", "bar", 0), ("round1", "test", 1), ("round2", "bar", 0):
        Path("labelled", batch, name).mkdir()
        shutil.move(f"labelled/{batch}/_unsorted/image {number}.tif", f"labelled/{batch}/{name}")
    Path("labelled/round2/wedge").mkdir()
    with pytest.warns(UserWarning, match="Left out 3 images"):
        _, labels, groups = op.read_dataset("labelled")
    assert (labels.tolist(), groups) == (["bar", "test", "bar"], None)


def test_any_class_name_makes_one_harmless_folder_and_comes_back(files, command):
    names = ["../up", "a/b", ".hidden", "CON", "_unsorted", "x.zarr", "end.", "dañado"]
    assert [folder_name(name) for name in names[-3:]] == ["x%2Ezarr", "end%2E", "dañado"]
    images = shapes(8, 4)[0]
    op.load(files.classifier).update(images, names).save("odd")
    op.suggest_to_folder(op.load("odd"), write_images("pool", shapes(3, 5)[0]), "batch", 3)
    assert len([path for path in Path("batch").iterdir() if path.is_dir()]) == 11
    write_images("batch/a%2Fb", shapes(1, 6)[0])
    assert command("train", "batch", "--from", "odd", "-o", "next").code == 0
    assert op.load("next").classes_.tolist() == op.load("odd").classes_.tolist()


def test_the_report_on_unlabelled_images(files, command):
    training, labels = shapes(60, size=None)
    write_images("training", training, labels)
    op.load(files.classifier).update(training[:1], ["wedge"]).save("model")
    write_images("survey/<b>haul", shapes(30, 3)[0] + BLANKS[:9])
    write_images("survey/other", shapes(3, 4)[0])
    assert command("report", "model", "survey", "-o", "page.html").code == 0
    page = Path("page.html").read_text("utf-8")
    for text in "How many of each", "&lt;b&gt;haul/03", "labelled wedge", "nearest are bar", "--training":
        assert text in page
    assert "<b>haul" not in page
    assert command("report", "model", "survey", "-o", "page.html", "--force", "--training", "training").code == 0
    assert "bar/000.png" in Path("page.html").read_text("utf-8")
    assert command("report", "model", "training/bar/000.png", "--unlabelled", "-o", "one.html").code == 0
