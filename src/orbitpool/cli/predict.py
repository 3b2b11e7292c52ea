"""`orbitpool predict`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from orbitpool.cli import options as o
from orbitpool.cli.inputs import FileColumn, Reading, open_model, unlabelled
from orbitpool.cli.option_groups import changed_options
from orbitpool.cli.writing import finish, protect
from orbitpool.errors import InputError


@dataclass(frozen=True)
class MaskOptions:
    """What a segmenter writes beside its masks."""

    probabilities: Annotated[bool, Option("--probabilities", help="Also write a segmenter's probability maps.")] = False
    objects: Annotated[
        bool, Option("--objects", help="Also write objects.csv and images.csv, as a model of objects always does.")
    ] = False
    crops: Annotated[bool, Option("--crops", help="Also write each object as an image, to sort and train on.")] = False
    classify_with: Annotated[Path | None, Option(help="A classifier of such crops, to give each its class.")] = None
    rois: Annotated[bool, Option("--rois", help="Also write the objects' outlines for Fiji's ROI Manager.")] = False
    geojson: Annotated[bool, Option("--geojson", help="Also write them for QuPath, or for a GeoTIFF's map.")] = False
    overlays: Annotated[bool, Option("--overlays", help="Also draw the outlines on each image.")] = False


def predict(
    *,
    model: o.Model,
    inputs: o.Inputs,
    output: Annotated[Path, Option("--output", "-o", help="A CSV for a classifier, a folder for a segmenter.")],
    sort_into: Annotated[
        Path | None, Option(help="Also copy each image into this folder, under its label, to be corrected by dragging.")
    ] = None,
    mask_options: MaskOptions,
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
    from orbitpool.inference.objects import Wanted
    from orbitpool.io.datasets.folders import check_exists
    from orbitpool.io.datasets.sorted_copies import check_sorting_folder
    from orbitpool.runtime.processes import process_group

    fitted = open_model(model, device, reading.settings())
    if isinstance(fitted, ImagePredictor):
        options = changed_options(mask_options) | {"--tile-size": tile_size}
        if misplaced := [name for name, changed in options.items() if changed]:
            raise InputError(f"Options such as {misplaced[0]} are for segmenters; {model} is a classifier.")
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
        classifier: Any = mask_options.classify_with and open_model(mask_options.classify_with, fitted.device, {})
        wanted = Wanted(**asdict(mask_options) | {"classify_with": classifier})
        done = segment_inputs(segmenter, inputs, output, wanted, resume=resume, force=force, file_column=file_column)
        finish(output, *done)
