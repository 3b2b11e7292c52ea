"""A safetensors file whose metadata is one key of sorted JSON, with a checksum of everything in the file."""

import json
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from orbitpool.errors import InputError
from orbitpool.io.atomic import PathLike, replacing
from orbitpool.io.digests import digest_of

MAX_METADATA = 2**24  # The most bytes of metadata that are parsed.
Metadata = dict[str, Any]


class DamagedFile(InputError):
    def __init__(self, path: PathLike) -> None:
        super().__init__(f"{path} is not an orbitpool model, or it is cut short or damaged.")


def write_tensors(path: PathLike, metadata: Metadata, arrays: dict[str, np.ndarray]) -> None:
    text = json.dumps(metadata | {"checksum": digest_of(metadata, arrays)}, sort_keys=True)
    contents = save(arrays, {"orbitpool": text})
    with replacing(path) as partial:
        partial.write_bytes(contents)


def read_metadata(path: PathLike) -> Metadata:
    """The metadata alone, with its checksum, which hasn't been verified."""
    try:
        with safe_open(path, "np") as file:
            text = (file.metadata() or {}).get("orbitpool")
        if text is None:
            raise InputError(f"{path} is a safetensors file, but not an orbitpool model.")
        if len(text) > MAX_METADATA:
            raise InputError(f"{path} has {len(text):,} bytes of metadata; the limit is {MAX_METADATA:,}.")
        metadata = json.loads(text)
    except (SafetensorError, json.JSONDecodeError, RecursionError) as error:
        raise DamagedFile(path) from error
    if not isinstance(metadata, dict):
        raise DamagedFile(path)
    return metadata


def read_tensors(path: PathLike, *, needs_checksum: bool = True) -> tuple[Metadata, dict[str, np.ndarray]]:
    """The verified metadata and arrays. They are copies, so the file is closed and can be replaced on Windows too."""
    metadata = read_metadata(path)
    try:
        with safe_open(path, "np") as file:
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except (SafetensorError, TypeError, AttributeError) as error:  # The last two: a dtype that numpy lacks.
        raise DamagedFile(path) from error
    checksum = metadata.pop("checksum", None)
    if (needs_checksum or checksum is not None) and checksum != digest_of(metadata, arrays):
        raise DamagedFile(path)
    return metadata, arrays
