"""A segmenter's masks and objects, written to a folder."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from orbitpool.errors import InputError
from orbitpool.estimators.image_predictor import ImageClassifier
from orbitpool.estimators.segmenter import TIPoolSegmenter
from orbitpool.inference.crops import earlier_crops
from orbitpool.inference.image_masks import ImageJob, Segmenter, foreground_names
from orbitpool.inference.jobs import Job, Rows, input_files
from orbitpool.inference.mask_folder import (
    CROPS,
    IMAGES,
    OBJECTS,
    images_to_segment,
    lies_among,
    output_paths,
    remember_outputs,
)
from orbitpool.inference.object_tables import write_object_tables
from orbitpool.inference.objects import ENDINGS, Wanted
from orbitpool.io.atomic import PathLike
from orbitpool.io.datasets.sorted_copies import check_sorting_folder
from orbitpool.io.masks.writing import SHORT_NUMBERS
from orbitpool.io.outputs import check_outputs


def segment_to_folder(
    model: Segmenter,
    paths: Sequence[PathLike],
    folder: PathLike,
    *,
    probabilities: bool = False,
    objects: bool = False,
    crops: bool = False,
    classify_with: ImageClassifier | None = None,
    rois: bool = False,
    geojson: bool = False,
    overlays: bool = False,
    resume: bool = False,
    force: bool = True,
) -> list[str]:
    """Write each image's mask, or its label image, and return the messages of the inputs that failed.

    Parameters
    ----------
    paths
        Images, or folders of them.
    objects
        Also write `objects.csv` and `images.csv`, as a `TIPoolInstanceSegmenter` always does.
    crops, classify_with
        Write each object as an image into `crops`; and give each the class that a classifier of such crops sees.
    probabilities, rois, geojson, overlays
        Also write `<stem>_probabilities.tif`, `<stem>_rois.zip`, `<stem>.geojson` and `<stem>_overlay.png`.
    resume, force
        As for `predict_to_csv`.
    """
    wanted = Wanted(probabilities, objects, crops, classify_with, rois, geojson, overlays)
    return segment_inputs(model, paths, Path(folder), wanted, resume=resume, force=force)[1]


def _checked(model: Segmenter, inputs: Sequence[PathLike], folder: Path, wanted: Wanted) -> Wanted:
    if not all(isinstance(path, str | os.PathLike) for path in inputs):
        raise InputError("Masks are named after their images, so give a list of paths. For arrays, use predict.")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"The output {folder} is not a folder. A segmenter writes a folder of masks.")
    if wanted.crops:
        check_sorting_folder(folder / CROPS, inputs)
    if isinstance(model, TIPoolSegmenter):
        return wanted
    if wanted.probabilities:
        raise InputError("--probabilities doesn't apply to a model of objects.")
    return replace(wanted, objects=True)


def segment_inputs(
    model: Segmenter,
    inputs: Sequence[PathLike],
    folder: Path,
    wanted: Wanted,
    *,
    resume: bool,
    force: bool,
    file_column: str | None = None,
) -> tuple[int, list[str]]:
    """`segment_to_folder`, which also tells how many images there were."""
    inputs = list(model.as_images(inputs).items)
    wanted, classifier = _checked(model, inputs, folder, wanted), wanted.classify_with
    style, classes = SHORT_NUMBERS, []
    if isinstance(model, TIPoolSegmenter):
        style, classes = model.target_.style, list(foreground_names(model).values())
    paths, tables = images_to_segment(inputs, folder, file_column), [folder / OBJECTS, folder / IMAGES] * wanted.tables
    images, outputs = model.as_images(paths), output_paths(paths, folder, style, [ENDINGS[k] for k in wanted.files])
    stems = [" ".join(mask.relative_to(folder).with_suffix("").parts) for mask, *_ in outputs]
    stale = earlier_crops(folder / CROPS) if wanted.crops else {}

    def check(paths: list[Path], own: set[Path]) -> None:
        named = [given for given in inputs if Path(given).is_file()]  # Tables are among these.
        protected = chain(model.files, classifier.files if classifier else (), named, input_files(images))
        check_outputs(paths, protected, force=force, replaceable=own)

    def check_all(own: set[Path]) -> None:
        crops = (
            stale.get(stem, []) for stem, (mask, *_) in zip(stems, outputs, strict=True) if mask.resolve() not in own
        )
        check([*chain(*outputs, *crops), *tables], own)

    def work(indices: range, failed: dict[int, str]) -> Rows:
        (index,), (mask, *others) = indices, outputs[indices[0]]
        files, start = dict(zip(wanted.files, others, strict=True)), folder / CROPS / stems[index]
        try:
            found = ImageJob(model, wanted, mask, files, start, lambda path: check([path], set())).run(images, index)
        except InputError as error:
            failed[index] = str(error)
            return []
        written = {row.get("crop") for row in found.rows}
        for path in (path for path in stale.get(stems[index], ()) if path.name not in written):
            path.unlink(missing_ok=True)
        return [[images.name(index), found.shape, found.rows]] if wanted.tables else []

    options = [*(vars(wanted) | {"classify_with": classifier and classifier.digest()}).values()]
    job = Job(model, images, folder, folder / OBJECTS, options, 1, work, lambda k: outputs[k[0]], tables[1:])
    with job.running(check_all, resume=resume) as result:
        if result is None:
            return len(images), []
        records, failures = result
        if classifier:
            classes = list(map(str, classifier.classes_))
        if tables:
            write_object_tables(folder, records, classes, flags=bool(classifier and classifier.fitted_.novelty))
        if lies_among(folder, inputs):
            remember_outputs(folder)
    return len(images), failures
