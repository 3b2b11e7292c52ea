"""Writes that either finish or leave the earlier file as it was."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]


def is_stream(path: PathLike) -> bool:
    """Whether the path is a pipe, a terminal or the like, which is written into and never replaced."""
    path = Path(path)
    standard = path.as_posix() in ("/dev/stdout", "/dev/stderr") or path.parent.as_posix() == "/dev/fd"
    return standard or path.is_fifo() or path.is_char_device()


@contextmanager
def _renamed_into(final: Path) -> Iterator[Path]:
    final.parent.mkdir(parents=True, exist_ok=True)
    staging = final.with_name(f".partial-{secrets.token_hex(4)}")
    staging.mkdir()
    partial = staging / final.name
    try:
        yield partial
        if partial.is_file():
            with partial.open("r+b") as written:
                os.fsync(written.fileno())
            if final.is_file():
                shutil.copymode(final, partial)  # A private file stays private.
        elif final.is_dir():  # A folder can't be renamed over another.
            final.rename(staging / f"earlier-{final.name}")
        partial.replace(final)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def _copied_into(stream: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as staging:
        yield (partial := Path(staging, stream.name))
        with partial.open("rb") as source, stream.open("ab") as target:
            shutil.copyfileobj(source, target)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path for a file or folder, which takes the place of `path` if the block succeeds."""
    try:
        with _copied_into(Path(path)) if is_stream(path) else _renamed_into(Path(path).resolve()) as partial:
            yield partial
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
