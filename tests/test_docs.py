import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer
from samples import shapes, write_images

from orbitpool.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_python_examples_run(page, files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for split in "train", "test":
        write_images(f"plankton/{split}", *shapes(12, size=16))
    for name in "images", "masks":
        shutil.copytree(getattr(files, name), f"cells/{name}")
    shutil.copy(files.classifier, "model.safetensors")
    exec("\n".join(blocks(page, "python")), names := {})
    assert "op" in names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    commands = typer.main.get_command(app).commands
    for line in re.findall(r"(?:^|&& |-m )orbitpool ([^#\n]*)", "".join(blocks(page, "sh")), re.MULTILINE):
        name, *arguments = shlex.split(line)
        assert commands[name].make_context(name, arguments).args == []
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists()
