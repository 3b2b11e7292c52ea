"""Checks, made before any work, that an output can be written and that nothing is lost by writing it."""

import os
import tempfile
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path

from orbitpool.errors import InputError
from orbitpool.io.atomic import PathLike, is_stream

LONGEST_KEPT_NAME = 200  # In bytes. Disks allow 255, and the names of temporary files add to it.


def _file_id(path: PathLike) -> tuple[int, int] | None:
    """An identifier shared by every name of one file: links, and other letter cases where the disk ignores case."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _refuse_inputs(outputs: Sequence[Path], inputs: Iterable[PathLike]) -> None:
    """Refuse outputs that would overwrite an input. An OME-Zarr is a folder, so one may also contain the other."""
    at_risk = {_file_id(output): output for output in outputs}
    for output in outputs:
        at_risk |= {_file_id(parent): output for parent in output.parents if parent.suffix.lower() == ".zarr"}
    at_risk.pop(None, None)
    if not at_risk:
        return
    replaces_folders = any(output.is_dir() for output in outputs)
    for given in inputs:
        for path in [given, *Path(given).resolve().parents] if replaces_folders else [given]:
            if (clash := at_risk.get(_file_id(path))) is not None:
                raise InputError(f"The output {clash} would overwrite the input {given}. Choose another output.")


def check_outputs(
    outputs: Sequence[Path], inputs: Iterable[PathLike], *, force: bool, replaceable: Container[Path] = ()
) -> None:
    """Refuse to write over an input, and unless `force` is given, over any file that isn't `replaceable`.

    The `replaceable` paths must have their links resolved.
    """
    _refuse_inputs(outputs, inputs)
    for output in outputs:
        if is_stream(output) or not output.exists():
            continue
        if not (output.is_file() or output.suffix.lower() == ".zarr"):
            raise InputError(
                f"The output {output} is {'a folder' if output.is_dir() else 'no file'}. Give a file name."
            )
        if not force and output.resolve() not in replaceable:
            raise InputError(f"{output} exists. Use --force to replace it.")


def work_path(output: Path, purpose: str) -> Path:
    """A hidden path beside an output, for the temporary files of the run that writes it."""
    if is_stream(output):
        return Path(tempfile.gettempdir(), f".orbitpool-{os.getpid()}.{purpose}")
    final = Path(os.path.realpath(output))
    if final.is_symlink():
        raise InputError(f"The output {output} is a link that leads back to itself.")
    name = (
        final.name if len(os.fsencode(final.name)) <= LONGEST_KEPT_NAME else sha256(os.fsencode(final.name)).hexdigest()
    )
    return final.parent / f".{name}.{purpose}"


@contextmanager
def locked(lock_file: Path, output: Path) -> Iterator[None]:
    """Keep every other run away from `output`. The system frees the lock when its process is killed."""
    from filelock import FileLock, Timeout

    new_folders = [folder for folder in lock_file.parents if not folder.exists()]
    lock = FileLock(lock_file, blocking=False)
    try:
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        lock_file.touch()  # On Windows, filelock would take a folder that denies writing for a held lock.
        lock.acquire()
    except Timeout:
        raise InputError(f"Another run is writing {output}. Wait for it, or choose another output.") from None
    except OSError as error:
        raise InputError(f"Can't write {output}: {error.strerror}.") from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows can't delete an open file, and filelock does it there on release.
            lock_file.unlink()
        lock.release()
        with suppress(OSError):  # They stay if the run wrote anything into them.
            for folder in new_folders:
                folder.rmdir()
