"""`orbitpool embed`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from orbitpool.cli import options as o
from orbitpool.cli.inputs import FileColumn, Reading, open_model, unlabelled
from orbitpool.cli.writing import finish, protect
from orbitpool.errors import InputError


def embed(
    *,
    model: o.Model,
    inputs: o.Inputs,
    output: Annotated[Path, Option("--output", "-o", help="The CSV to write.")],
    reading: Reading,
    file_column: FileColumn = None,
    device: o.Device = "auto",
    resume: o.Resume = False,
    force: o.Force = False,
) -> None:
    """Write a classifier's invariant features, for clustering and search."""
    protect(output, model, *inputs)
    import orbitpool as op
    from orbitpool.estimators.image_predictor import ImagePredictor
    from orbitpool.runtime.processes import process_group

    fitted = open_model(model, device, reading.settings())
    if not isinstance(fitted, ImagePredictor):
        raise InputError(f"{model} is a segmenter; only a classifier has one vector an image.")
    images = unlabelled(fitted, inputs, reading, file_column)
    with process_group(device) as fitted.device:
        finish(output, len(images), op.embed_to_csv(fitted, images, output, resume=resume, force=force))
