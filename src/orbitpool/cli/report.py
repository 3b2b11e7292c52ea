"""`orbitpool report`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from orbitpool.cli import options as o
from orbitpool.cli.writing import announce, claimed, protect


def report(
    model: o.Model,
    data: o.Data,
    output: Annotated[Path, Option("--output", "-o", help="The page to write.")] = Path("report.html"),
    masks: o.Masks = None,
    channels: o.Channels = None,
    channel_axis: o.ChannelAxis = None,
    projection: o.Projection = None,
    each_slice: o.EachSlice = False,
    device: o.Device = "auto",
    force: o.Force = False,
) -> None:
    """Write one self-contained HTML page on how a model does on labelled images."""
    with claimed(output, force, model, data, masks):
        from orbitpool.report import write_report

        fitted = o.open_model(model, device, o.reading(channels, channel_axis, projection, each_slice))
        images, labels, _ = o.labelled(fitted, data, masks, "test", each_slice)
        protect(output, images, labels)
        write_report(fitted, images, labels, output, title=f"{model.name} on {data.absolute().name}")
    announce(output)
