"""`orbitpool report`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from orbitpool.cli import options as o
from orbitpool.cli.inputs import Labels, Masks, Reading, labelled, open_model
from orbitpool.cli.writing import announce, claimed, protect


def report(
    *,
    model: o.Model,
    data: o.Data,
    output: Annotated[Path, Option("--output", "-o", help="The page to write.")] = Path("report.html"),
    masks: Masks,
    labels: Labels,
    reading: Reading,
    device: o.Device = "auto",
    force: o.Force = False,
) -> None:
    """Write one self-contained HTML page on how a model does on labelled images."""
    with claimed(output, force, model, data, masks.masks):
        from orbitpool.report import write_report

        fitted = open_model(model, device, reading.settings() | masks.settings())
        dataset = labelled(fitted, data, "test", reading, labels, masks)
        protect(output, dataset.images, dataset.y, dataset.table)
        write_report(fitted, dataset.images, dataset.y, output, title=f"{model.name} on {data.absolute().name}")
    announce(output)
