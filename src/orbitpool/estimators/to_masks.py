"""A segmenter's masks, written to a folder."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from orbitpool.errors import InputError
from orbitpool.estimators.jobs import Rows, job
from orbitpool.estimators.large_masks import segment_large
from orbitpool.estimators.segmenter import TIPoolSegmenter
from orbitpool.io import large
from orbitpool.io.atomic import PathLike
from orbitpool.io.tables import write_table
from orbitpool.io.writing import mask_name, write_mask, write_probabilities


def mask_paths(model: TIPoolSegmenter, paths: Sequence[PathLike], folder: PathLike) -> list[Path]:
    """Where each input's mask goes: the input's stem, under the folders that tell namesakes apart."""
    inputs = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100
    names = [Path(path.name) for path in inputs]
    if len({name.stem.casefold() for name in names}) < len(names):
        shared = len(os.path.commonprefix([path.parent.parts for path in inputs]))  # noqa: RUF071
        names = [Path(*(part.strip(":\\") for part in path.parts[shared:])) for path in inputs]  # Drives may differ.
    outputs, seen = [], dict[str, Path]()
    for path, name in zip(inputs, names, strict=True):
        outputs.append(Path(folder, mask_name(name, model.fitted_.masks)))
        if seen.setdefault(str(outputs[-1]).casefold(), path) != path:
            raise InputError(
                f"{seen[str(outputs[-1]).casefold()]} and {path} would both give {outputs[-1]}. Rename one."
            )
    if clash := {path.resolve() for path in inputs} & {path.resolve() for path in outputs}:
        raise InputError(f"The mask would replace the image {min(clash)}. Choose another folder.")
    return outputs


def probability_path(mask: Path) -> Path:
    return mask.with_name(f"{mask.stem}_probabilities.tif")


def _objects(labels: np.ndarray, classes: np.ndarray, first: int) -> Iterator[list[Any]]:
    """Slice, number, class, area and centre of each 8-connected object of the classes from `first` on."""
    for plane, mask in enumerate(labels):
        number = 0
        for value in range(first, len(classes)):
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
) -> list[str]:
    """Write each image's mask; on request also `<stem>_probabilities.tif`, and one `objects.csv`.

    Returns the messages of the inputs that failed.
    """
    images = model._images(paths)
    if not all(isinstance(path, str | os.PathLike) for path in images.items):
        raise InputError("Masks are named after their images, so give a list of paths. For arrays, use predict.")
    outputs, style = mask_paths(model, list(images.items), folder), model.fitted_.masks
    # The first class is the background if it covered most of the training masks. Strokes on 0 don't tell.
    first = int(np.argmax(model.fitted_.counts) == 0 and style.unlabelled != 0)

    def segment(index: int) -> Rows:
        name, output = images.name(index), outputs[index]
        if large.is_large(Path(name)):
            if probabilities or objects:
                raise InputError(f"{name} is segmented tile by tile, which gives neither probability maps nor objects.")
            segment_large(model, Path(name), output)
            return []
        found, source = model._stack(images.slices(index), name, probabilities=probabilities), images.picture(index)
        if len(found) > 1 and output.suffix == ".png":
            raise InputError(f"{name} is an animation. Save it as a TIFF stack.")
        if probabilities:
            write_probabilities(probability_path(output), found, source)
            found = found.argmax(-1)
        write_mask(output, found, style, source)
        return [[name, *row] for row in _objects(found, style.classes, first)] if objects else []

    def work(indices: range, failed: dict[int, str]) -> Rows:
        try:
            return segment(indices[0])
        except InputError as error:
            failed[indices[0]] = str(error)
            return []

    table = Path(folder, "objects.csv")
    with job(model, images, work, table, size=1, resume=resume, options=[probabilities, objects]) as result:
        if result is None:
            return []
        rows, failures = result
        if objects:
            write_table(table, ["file", "slice", "object", "class", "area", "x", "y"], rows)
        else:
            deque(rows, maxlen=0)
    return failures
