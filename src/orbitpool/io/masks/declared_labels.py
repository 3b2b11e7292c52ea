"""What the `dataset.json` of a data set in nnU-Net's layout says about the values of its masks."""

import os
from pathlib import Path

from pydantic import BaseModel, ValidationError

from orbitpool.errors import InputError


class DeclaredLabels(BaseModel):
    labels: dict[str, int | list[int] | str]
    """Each name's value, or the values of a region. The first version of nnU-Net has each value's name instead."""

    @property
    def ignored(self) -> int | None:
        """The value of pixels that nobody labelled."""
        value = self.labels.get("ignore")
        return value if isinstance(value, int) else None


def declared_labels(mask: object) -> DeclaredLabels | None:
    """The labels of the data set that this mask belongs to, if it is a file in nnU-Net's `labelsTr` or `labelsTs`."""
    if not isinstance(mask, str | os.PathLike):
        return None
    folder = Path(mask).absolute().parent
    path = folder.parent / "dataset.json"
    if folder.name not in ("labelsTr", "labelsTs") or not path.is_file():
        return None
    try:
        return DeclaredLabels.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise InputError(f"Can't read the labels in {path}: {error.errors()[0]['msg']}. Mend or remove it.") from None
