"""`orbitpool predict`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from orbitpool.cli import options as o
from orbitpool.errors import InputError


def predict(
    model: o.Model,
    inputs: o.Inputs,
    output: Annotated[Path, Option("--output", "-o", help="A CSV for a classifier, a folder for a segmenter.")],
    probabilities: Annotated[
        bool, Option("--probabilities", help="Also write a segmenter's probability maps.")
    ] = False,
    objects: Annotated[
        bool, Option("--objects", help="Also write objects.csv: class, area and centre of each.")
    ] = False,
    tile_size: Annotated[int | None, Option(min=1, help="A segmenter's tiles; smaller ones need less memory.")] = None,
    channels: o.Channels = None,
    channel_axis: o.ChannelAxis = None,
    projection: o.Projection = None,
    each_slice: o.EachSlice = False,
    device: o.Device = "auto",
    resume: o.Resume = False,
    force: o.Force = False,
) -> None:
    """Classify images into a CSV, or segment them into a folder of masks."""
    import orbitpool as op
    from orbitpool.estimators.to_masks import mask_paths, probability_path
    from orbitpool.io.folders import find_images

    fitted = o.open_model(model, device, o.reading(channels, channel_axis, projection, each_slice))
    if not isinstance(fitted, op.TIPoolSegmenter):
        if probabilities or objects or tile_size:
            raise InputError(f"--probabilities, --objects and --tile-size are for segmenters; {model} is a classifier.")
        o.check_output(output, force, model, *inputs)
        images = o.unlabelled(fitted, inputs, each_slice)
        with o.fellow_processes(device) as fitted.device:
            o.finish(output, len(images), op.predict_to_csv(fitted, images, output, resume=resume))
        return
    # An output folder inside an input folder holds masks, not more images.
    inside = not any(Path(given).resolve().is_relative_to(output.resolve()) for given in inputs)
    paths = [
        path for path in find_images(inputs) if not (inside and Path(path).resolve().is_relative_to(output.resolve()))
    ]
    masks = mask_paths(fitted, paths, output)
    for path in [*masks, *map(probability_path, masks if probabilities else []), *[output / "objects.csv"] * objects]:
        o.check_output(path, force or (resume and any(output.glob(".*.journal-*"))))
    with o.fellow_processes(device) as fitted.device:
        fitted.tile_size = tile_size or fitted.tile_size
        failures = op.segment_to_folder(
            fitted, paths, output, probabilities=probabilities, objects=objects, resume=resume
        )
        o.finish(output, len(paths), failures)
