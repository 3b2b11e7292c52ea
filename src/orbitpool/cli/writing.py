"""What the commands that write a file do before and after their work."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path

import typer

from orbitpool.cli.output import is_leading, show, tell
from orbitpool.io.atomic import PathLike, is_stream
from orbitpool.io.outputs import check_outputs, locked, work_path

NNUNET_FOLDERS = "imagesTr", "imagesTs", "labelsTr", "labelsTs"


def protect(output: Path, *inputs: object) -> None:
    """Refuse an output that is one of the inputs: paths, or collections of images, of which only files matter.

    An image or a label table under an input folder counts even if this command doesn't read it, as in the other split.
    So does the `dataset.json` beside a folder of nnU-Net.
    """
    if not output.exists():
        return
    from orbitpool.io.datasets.starts import METADATA
    from orbitpool.io.images.reading import files_of, is_image_name

    paths: list[PathLike] = []
    for given in inputs:
        items = given if isinstance(given, list) else getattr(given, "items", [given])
        paths += [file for item in items if isinstance(item, str | os.PathLike) for file in files_of(item)]
    paths += [Path(path).absolute().parent / "dataset.json" for path in paths if Path(path).name in NNUNET_FOLDERS]
    if is_image_name(output.name) or output.name == METADATA:
        paths += [
            output for path in paths if Path(path).is_dir() and output.resolve().is_relative_to(Path(path).resolve())
        ]
    check_outputs([output], paths, force=True)


@contextmanager
def claimed(output: Path, force: bool, *inputs: object) -> Iterator[None]:
    """Fail now, and not after the work, if the output can't or mustn't be written; then keep other runs from it."""
    with (
        locked(work_path(output, "lock"), output) if is_leading() else nullcontext(),
        redirect_stdout(sys.stderr) if is_stream(output) else nullcontext(),  # The pipe may be standard output.
    ):
        if is_leading():
            protect(output, *inputs)
            check_outputs([output], [], force=force)
        yield


def announce(output: Path, details: str = "") -> None:
    """Where the output is a pipe, it may be standard output, which must then hold nothing else."""
    (tell if is_stream(output) else show)(f"Wrote {output}{details}")


def finish(output: Path, count: int, failures: list[str]) -> None:
    for message in failures:
        tell(f"Error: {message}")
    if written := count - len(failures):
        failed = f"; {len(failures)} failed." if failures else ""
        announce(output, f": {written} {'image' if written == 1 else 'images'}{failed}")
    if failures:
        raise typer.Exit(1)
