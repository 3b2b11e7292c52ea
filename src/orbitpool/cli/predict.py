"""`orbitpool predict`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from orbitpool.cli import options as o
from orbitpool.cli.inputs import FileColumn, Reading, open_model, unlabelled
from orbitpool.cli.writing import finish, protect
from orbitpool.errors import InputError


def predict(
    *,
    model: o.Model,
    inputs: o.Inputs,
    output: Annotated[Path, Option("--output", "-o", help="A CSV for a classifier, a folder for a segmenter.")],
    sort_into: Annotated[
        Path | None, Option(help="Also copy each image into this folder, under its label, to be corrected by dragging.")
    ] = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Also write a segmenter's probability maps.")
    ] = False,
    objects: Annotated[
        bool, Option("--objects", help="Also write objects.csv: class, area and centre of each.")
    ] = False,
    tile_size: Annotated[int | None, Option(min=1, help="A segmenter's tiles; smaller ones need less memory.")] = None,
    reading: Reading,
    file_column: FileColumn = None,
    device: o.Device = "auto",
    resume: o.Resume = False,
    force: o.Force = False,
) -> None:
    """Classify images into a CSV, or segment them into a folder of masks."""
    import orbitpool as op
    from orbitpool.estimators.image_predictor import ImagePredictor
    from orbitpool.inference.masks import segment_inputs
    from orbitpool.io.datasets.folders import check_exists
    from orbitpool.io.datasets.sorted_copies import check_sorting_folder
    from orbitpool.runtime.processes import process_group

    fitted = open_model(model, device, reading.settings())
    if isinstance(fitted, ImagePredictor):
        if probabilities or objects or tile_size:
            raise InputError(f"--probabilities, --objects and --tile-size are for segmenters; {model} is a classifier.")
        protect(output, model, *inputs)
        if sort_into:
            check_sorting_folder(sort_into, inputs)
        images = unlabelled(fitted, inputs, reading, file_column)
        with process_group(device) as fitted.device:
            finish(
                output,
                len(images),
                op.predict_to_csv(fitted, images, output, sort_into=sort_into, resume=resume, force=force),
            )
        return
    o.refuse_unused("a segmenter", {"--sort-into": sort_into})
    for given in inputs:
        check_exists(given)
    segmenter = fitted.set_params(**{"tile_size": tile_size} if tile_size else {})
    with process_group(device) as fitted.device:
        options = {"probabilities": probabilities, "objects": objects, "resume": resume, "force": force}
        finish(output, *segment_inputs(segmenter, inputs, output, file_column=file_column, **options))
