"""Writes that either finish or leave the earlier file as it was."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a hidden path beside `path`, for a file or folder that is moved into place if the block succeeds."""
    final = Path(path).resolve()
    final.parent.mkdir(parents=True, exist_ok=True)
    hidden = final.with_name(f".partial-{secrets.token_hex(4)}")
    hidden.mkdir()
    partial = hidden / final.name
    try:
        yield partial
        if partial.is_file():
            with partial.open("r+b") as written:
                os.fsync(written.fileno())
        elif final.is_dir():  # A folder can't be renamed over another.
            final.rename(hidden / f"earlier-{final.name}")
        partial.replace(final)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
    finally:
        shutil.rmtree(hidden, ignore_errors=True)
