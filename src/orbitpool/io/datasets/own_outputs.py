"""A hidden list of the masks that orbitpool wrote into a folder, so that they are not later taken for images."""

import json
from collections.abc import Mapping
from pathlib import Path

from orbitpool.errors import InputError
from orbitpool.io.atomic import PathLike, replacing
from orbitpool.io.digests import unchanged_files

MANIFEST = ".orbitpool-outputs.json"


def listed_outputs(folder: PathLike) -> dict[Path, str]:
    """The digests, by resolved path, of the files that the folder's list names and that nobody has changed since."""
    manifest = Path(folder, MANIFEST)
    try:
        digests = dict(json.loads(manifest.read_bytes())) if manifest.exists() else {}
    except (ValueError, TypeError):
        raise InputError(f"{manifest}, which lists earlier masks, is damaged. Delete it and those masks.") from None
    return unchanged_files(folder, digests)


def list_outputs(folder: Path, digests: Mapping[Path, str]) -> None:
    """Write the folder's list, from the digests of outputs by resolved path. Those outside it are left out."""
    root = folder.resolve()
    inside = sorted(path for path in digests if path.is_relative_to(root))
    with replacing(folder / MANIFEST) as partial:
        partial.write_text(json.dumps({path.relative_to(root).as_posix(): digests[path] for path in inside}))
