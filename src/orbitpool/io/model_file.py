"""The model file: one safetensors file whose metadata is one key of sorted JSON."""

import json
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from orbitpool.errors import InputError
from orbitpool.io.atomic import PathLike, replacing

FORMAT = 1
MAX_METADATA = 2**24


class Header(BaseModel, extra="forbid"):
    format: int = FORMAT
    kind: Literal["TIPoolClassifier", "TIPoolSegmenter", "RegionPoolClassifier", "PatchCodes"]
    settings: dict[str, Any]
    """The estimator's constructor arguments."""
    fitted: dict[str, Any]
    """What it learned, apart from tensors."""


def write_model(path: PathLike, header: Header, arrays: dict[str, np.ndarray]) -> None:
    contents = save(arrays, {"orbitpool": json.dumps(header.model_dump(mode="json"), sort_keys=True)})
    with replacing(path) as partial:
        partial.write_bytes(contents)


def read_model(path: PathLike, *, arrays: bool = True) -> tuple[Header, dict[str, np.ndarray]]:
    if not Path(path).is_file():
        raise InputError(f"Can't read the model {path}: there is no such file.")
    try:
        with safe_open(path, "np") as file:
            text = (file.metadata() or {}).get("orbitpool")
            if text is None:
                raise InputError(f"{path} is a safetensors file, but not an orbitpool model.")
            if len(text) > MAX_METADATA:
                raise InputError(f"{path} has {len(text):,} bytes of metadata; the limit is {MAX_METADATA:,}.")
            described = json.loads(text)
            if described["format"] > FORMAT:
                raise InputError(f"{path} has format {described['format']}, newer than {FORMAT}. Upgrade orbitpool.")
            return Header(**described), {key: file.get_tensor(key) for key in file.keys() if arrays}  # noqa: SIM118
    except (SafetensorError, json.JSONDecodeError, ValidationError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is not an orbitpool model, or it is cut short or damaged.") from error
