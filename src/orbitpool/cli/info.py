"""`orbitpool info`."""

import json

from orbitpool.cli import options as o
from orbitpool.cli.output import show
from orbitpool.errors import InputError


def info(model: o.Model, as_json: o.AsJson = False) -> None:
    """Print what a model file holds."""
    from orbitpool.io.models.description import as_rows, describe
    from orbitpool.io.models.model_file import read_model

    try:
        description = describe(read_model(model)[0])
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{model} is damaged: its metadata is incomplete.") from error
    show(json.dumps(description) if as_json else "\n".join(f"{name:13} {text}" for name, text in as_rows(description)))
