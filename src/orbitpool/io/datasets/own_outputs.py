"""A hidden list of the masks that orbitpool wrote into a folder, so that they are not later taken for images."""

import json
from collections.abc import Iterable
from pathlib import Path

from orbitpool.errors import InputError
from orbitpool.io.atomic import PathLike, replacing
from orbitpool.io.digests import digest_of_files

MANIFEST = ".orbitpool-outputs.json"


def listed_outputs(folder: PathLike) -> set[Path]:
    """The files that the folder's list names and that nobody has changed since, with their links resolved."""
    manifest = Path(folder, MANIFEST)
    try:
        digests = dict(json.loads(manifest.read_bytes())) if manifest.exists() else {}
    except (ValueError, TypeError):
        raise InputError(f"{manifest}, which lists earlier masks, is damaged. Delete it and those masks.") from None
    paths = {Path(folder, name): digest for name, digest in digests.items()}
    return {path.resolve() for path, digest in paths.items() if digest_of_files([path]) == digest}


def list_outputs(folder: Path, outputs: Iterable[Path]) -> None:
    """Write the folder's list: those of the resolved `outputs` that lie in it."""
    root = folder.resolve()
    inside = sorted(path for path in outputs if path.is_relative_to(root))
    with replacing(folder / MANIFEST) as partial:
        partial.write_text(json.dumps({path.relative_to(root).as_posix(): digest_of_files([path]) for path in inside}))
