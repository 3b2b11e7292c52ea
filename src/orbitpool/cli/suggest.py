"""`orbitpool suggest`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from orbitpool.cli import options as o
from orbitpool.cli.inputs import FileColumn, Reading, open_model, unlabelled
from orbitpool.cli.output import show, tell


def suggest(
    *,
    inputs: o.Inputs,
    output: Annotated[Path, Option("--output", "-o", help="The folder that gets the copies.")],
    model: Annotated[Path | None, Option(help="The model so far. Without one, a varied first batch is picked.")] = None,
    number: Annotated[int, Option("--number", "-n", min=1, help="How many images to pick.")] = 50,
    reading: Reading,
    file_column: FileColumn = None,
    device: o.Device = "auto",
) -> None:
    """Copy the images that are most worth labelling into folders, by the model's guess, to be corrected by dragging."""
    import orbitpool as op
    from orbitpool.io.datasets.sorted_copies import UNSORTED, check_sorting_folder

    check_sorting_folder(output, inputs)
    fitted: Any = model and open_model(model, device, reading.settings())
    reader = fitted or op.TIPoolClassifier(**reading.settings())
    images = unlabelled(reader, inputs, reading, file_column, fitting=not fitted)
    copied, failures = op.suggest_to_folder(fitted, images, output, number, device=device)
    for message in failures:
        tell(f"Error: {message}")
    if not copied:
        show("There is nothing to suggest: every readable image is a training image, or in that folder already.")
    elif fitted:
        show(f"Copied {copied} images into {output}. Drag the wrong ones to the right folder, or to a new one.")
    else:
        show(f"Copied {copied} images into {output / UNSORTED}. Drag them into a folder for each class, beside it.")
    if failures:
        raise typer.Exit(1)
