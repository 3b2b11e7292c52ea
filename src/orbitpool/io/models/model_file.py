"""The model file: its header, and the formats that it has had."""

from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from orbitpool.errors import InputError
from orbitpool.io.atomic import PathLike
from orbitpool.io.models.migrations import MIGRATIONS
from orbitpool.io.models.tensor_file import DamagedFile, read_metadata, read_tensors, write_tensors

FORMAT = 2


class Header(BaseModel, extra="forbid"):
    """Everything in a model file except its tensors."""

    format: int = FORMAT
    """The format of the file. The other fields are always in today's form."""
    kind: str = Field(max_length=100)
    settings: dict[str, Any]
    """The estimator's constructor arguments."""
    fitted: dict[str, Any]
    """What it learned, apart from tensors."""


def write_model(path: PathLike, header: Header, arrays: dict[str, np.ndarray]) -> None:
    write_tensors(path, header.model_dump(mode="json"), arrays)


def read_model(path: PathLike) -> tuple[Header, dict[str, np.ndarray]]:
    if not Path(path).is_file():
        raise InputError(f"Can't read the model {path}: there is no such file.")
    try:
        if (version := read_metadata(path)["format"]) > FORMAT:
            raise InputError(f"{path} has format {version}, newer than {FORMAT}. Upgrade orbitpool.")
        metadata, arrays = read_tensors(path, needs_checksum=version != 1)
        for older in range(version, FORMAT):
            MIGRATIONS[older](metadata)
        return Header(**metadata), arrays
    except (ValidationError, ZeroDivisionError, KeyError, TypeError, AttributeError) as error:
        raise DamagedFile(path) from error
