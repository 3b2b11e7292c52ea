"""A segmenter's masks, written to a folder."""

import os
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from scipy import ndimage

from orbitpool.errors import InputError
from orbitpool.estimators.segmenter import TIPoolSegmenter
from orbitpool.inference.jobs import Job, Rows, input_files
from orbitpool.inference.large_masks import segment_large
from orbitpool.inference.mask_folder import OBJECTS, images_to_segment, lies_among, output_paths, remember_outputs
from orbitpool.io.atomic import PathLike
from orbitpool.io.masks import large
from orbitpool.io.masks.writing import write_mask, write_probabilities
from orbitpool.io.outputs import check_outputs
from orbitpool.io.result_tables import write_table


def _objects(labels: np.ndarray, classes: np.ndarray, background: int | None) -> Iterator[list[object]]:
    """Slice, number, class, area and centre of each 8-connected object of the classes other than the background."""
    for plane, mask in enumerate(labels):
        number = 0
        for value in (value for value in range(len(classes)) if value != background):
            blobs, count = ndimage.label(mask == value, np.ones((3, 3)))
            y, x = np.nonzero(blobs)
            area, *sums = (np.bincount(blobs[y, x], weights, count + 1)[1:] for weights in (None, x, y))
            name = " ".join(map(str, np.ravel(classes[value]) + 0))
            for size, right, down in zip(
                area.tolist(), (sums[0] / area).tolist(), (sums[1] / area).tolist(), strict=True
            ):
                yield [plane, number := number + 1, name, size, right, down]


def segment_to_folder(
    model: TIPoolSegmenter,
    paths: Sequence[PathLike],
    folder: PathLike,
    *,
    probabilities: bool = False,
    objects: bool = False,
    resume: bool = False,
    force: bool = True,
) -> list[str]:
    """Write each image's mask; on request also `<stem>_probabilities.tif`, and one `objects.csv`.

    `paths` are images or folders of them. `resume` and `force` are as for `predict_to_csv`. Returns the messages
    of the inputs that failed.
    """
    return segment_inputs(
        model, paths, Path(folder), probabilities=probabilities, objects=objects, resume=resume, force=force
    )[1]


def segment_inputs(
    model: TIPoolSegmenter,
    inputs: Sequence[PathLike],
    folder: Path,
    *,
    probabilities: bool,
    objects: bool,
    resume: bool,
    force: bool,
    file_column: str | None = None,
) -> tuple[int, list[str]]:
    """`segment_to_folder`, which also tells how many images there were."""
    inputs = list(model.as_images(inputs).items)
    if not all(isinstance(path, str | os.PathLike) for path in inputs):
        raise InputError("Masks are named after their images, so give a list of paths. For arrays, use predict.")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"The output {folder} is not a folder. A segmenter writes a folder of masks.")
    paths, style, table = images_to_segment(inputs, folder, file_column), model.target_.style, folder / OBJECTS
    inputs_named = [given for given in inputs if Path(given).is_file()]  # Tables are among these.
    images, outputs = model.as_images(paths), output_paths(paths, folder, style, probabilities=probabilities)

    def segment(index: int) -> Rows:
        name, output = images.name(index), outputs[index][0]
        if large.is_large(Path(name)):
            if probabilities or objects:
                raise InputError(f"{name} is segmented tile by tile, which gives neither probability maps nor objects.")
            segment_large(model, Path(name), output)
            return []
        predict = model.stack_activations if probabilities else model.stack_labels
        found, source = predict(images.slices(index), name), images.picture(index)
        if len(found) > 1 and output.suffix == ".png":
            raise InputError(f"{name} is an animation. Save it as a TIFF stack.")
        if probabilities:
            write_probabilities(outputs[index][1], found, source)
            found = found.argmax(-1)
        write_mask(output, found, style, source)
        return [[name, *row] for row in _objects(found, style.classes, model.background_)] if objects else []

    def work(indices: range, failed: dict[int, str]) -> Rows:
        try:
            return segment(indices[0])
        except InputError as error:
            failed[indices[0]] = str(error)
            return []

    def check(own: set[Path]) -> None:
        everything = [path for written in outputs for path in written] + [table] * objects
        check_outputs(everything, chain(model.files, inputs_named, input_files(images)), force=force, replaceable=own)

    job = Job(model, images, folder, table, [probabilities, objects], 1, work, lambda indices: outputs[indices[0]])
    with job.running(check, resume=resume) as result:
        if result is None:
            return len(images), []
        rows, failures = result
        if objects:
            write_table(table, ["file", "slice", "object", "class", "area", "x", "y"], rows)
        if lies_among(folder, inputs):
            remember_outputs(folder)
    return len(images), failures
