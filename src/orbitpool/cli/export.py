"""`orbitpool export`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from orbitpool.cli import options as o
from orbitpool.cli.writing import announce, claimed


class Format(StrEnum):
    onnx = "onnx"
    bioimageio = "bioimageio"


def export(
    model: o.Model,
    output: Annotated[Path, Option("--output", "-o", help="The .onnx file, or for bioimageio the .zip.")],
    format: Annotated[
        Format, Option(help="bioimageio packages a segmenter for Fiji, ilastik and QuPath.")
    ] = Format.onnx,
    force: o.Force = False,
) -> None:
    """Write a model as one ONNX file, checked against onnxruntime."""
    with claimed(output, force, model):
        import orbitpool as op

        write = op.export_onnx if format == Format.onnx else op.export_bioimageio
        difference = write(op.load(model, device="cpu"), output)
    announce(output, f"; onnxruntime agrees with the model to {difference:.0e}")
