"""SHA-256 digests of contents, by which damage is noticed and interrupted work recognises its inputs."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from orbitpool.io.atomic import PathLike

BLOCK_BYTES = 2**20  # Files are read this many bytes at a time.


def digest_of(description: object, arrays: Mapping[str, np.ndarray] | None = None) -> str:
    """A digest of `description`, which JSON must be able to hold, and of each array's name, dtype, shape and values."""
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name, array in sorted((arrays or {}).items()):
        digest.update(json.dumps([name, array.dtype.str, array.shape]).encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def digest_of_files(paths: Iterable[PathLike]) -> str:
    """A digest of the files' contents. Dates are ignored: they change on copying, and can survive a replacement.

    A folder, such as an OME-Zarr, counts as its files. A missing or unreadable file has a digest too.
    """
    digest = hashlib.sha256()
    for path in paths:
        try:
            if os.path.isfile(path):  # noqa: PTH113
                with open(path, "rb", buffering=0) as file:  # noqa: PTH123
                    while block := file.read(BLOCK_BYTES):
                        digest.update(block)
            else:
                for part in sorted(Path(path).iterdir()):
                    digest.update(os.fsencode(part.name) + digest_of_files([part]).encode())
        except OSError:
            digest.update(b"unreadable")
        digest.update(b"\0")
    return digest.hexdigest()


def digest_of_bytes(contents: bytes) -> str:
    """What `digest_of_files` gives for one file with these contents."""
    return hashlib.sha256(contents + b"\0").hexdigest()


def unchanged_files(folder: PathLike, recorded: Mapping[str, str | None]) -> dict[Path, str]:
    """The files that still have their recorded digests, by resolved path. A record of None matches any contents.

    The names in `recorded` are paths from `folder`.
    """
    present = {name: digest_of_files([Path(folder, name)]) for name in recorded}
    return {Path(folder, name).resolve(): now for name, now in present.items() if recorded[name] in (None, now)}
