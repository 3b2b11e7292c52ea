import re
import shlex
import shutil
from pathlib import Path

import pytest
from samples import OUTLINES, blobs, shapes, touching, write_images

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def commands(page):
    """The demo and torchrun have tests of their own; here the latter's commands run in one process."""
    lines = re.findall(r"(?:^|-m )orbitpool ([^#\n]*)", "".join(blocks(page, "sh")), re.MULTILINE)
    return [shlex.split(line) for line in lines]


@pytest.fixture
def workplace(files, object_model, tmp_path, monkeypatch):
    """A folder with the files that the manual names."""
    monkeypatch.chdir(tmp_path)
    for folder in "plankton/train", "plankton/test", "my-images", "my-crops", "new-images":
        write_images(folder, *shapes(12, size=16))
    for seed, station in enumerate(["north", "south"]):
        write_images(f"survey/{station}", shapes(45, seed + 1, size=16)[0])
    for name, arrays in zip(["images", "masks"], blobs(2, shape=(32, 32)), strict=True):
        write_images(f"cells/{name}", arrays)
    for name, arrays in zip(["images", "labels"], touching(1, shape=(32, 32)), strict=True):
        write_images(f"nuclei/{name}", arrays)
    object_model.save("nuclei.safetensors")
    shutil.copy(files.classifier, "model.safetensors")
    shutil.copy(files.segmenter, "segmenter.safetensors")


@pytest.mark.usefixtures("workplace")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_python_examples_run(page):
    exec("\n".join(blocks(page, "python")), names := {})
    assert "op" in names


def sort_by_hand():
    """Drag each unsorted image of the survey into its class's folder."""
    for path in list(Path().glob("labelled/*/_unsorted/*.png")):
        folder = path.parents[1] / list(OUTLINES)[int(path.name[:3]) % 3]
        folder.mkdir(exist_ok=True)
        path.rename(folder / path.name)


@pytest.mark.usefixtures("workplace", "untrained")
@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_the_commands_run(page, command):
    for name, *arguments in commands(page):
        if name == "train" and "--from" not in arguments:  # So that nothing is downloaded, and the test is short.
            arguments += ["--effort", "quick", "--force", *["--backbone", "compact"] * ("--backbone" not in arguments)]
        result = command(name, *arguments)
        assert result.code == 0, result.err
        sort_by_hand()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
