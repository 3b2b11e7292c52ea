"""Images copied into class folders: all of them by their answers, or those that are worth labelling next."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from orbitpool.analysis.suggestions import suggest
from orbitpool.errors import InputError
from orbitpool.estimators.image_predictor import ImageClassifier, ImagePredictor
from orbitpool.inference.jobs import input_files
from orbitpool.io.atomic import PathLike
from orbitpool.io.datasets.sorted_copies import SortingFolder, check_sorting_folder
from orbitpool.io.images.sources import ImageInput, Images
from orbitpool.io.outputs import locked, work_path
from orbitpool.runtime.progress import progress


@contextmanager
def sorting_into(folder: PathLike, images: Images) -> Iterator[SortingFolder]:
    """Check the folder before any work, and keep other runs from it."""
    folder, parents = Path(folder), {file.parent: file for file in input_files(images)}
    check_sorting_folder(folder, parents.values())
    with locked(work_path(folder, "lock"), folder):
        yield SortingFolder(folder)


def copy_all(folder: SortingFolder, images: Images, classes: Iterable[object], labels: dict[int, object]) -> None:
    """`labels` holds the class of each image to copy, by its index; None where there is no guess."""
    folder.prepare(classes)
    stayed = 0
    with progress("Copying", len(labels)) as advance:
        for index, label in labels.items():
            stayed += not folder.add(images, index, label)
            advance(1)
    if stayed:
        warnings.warn(
            f"{stayed:,} of the images were in {folder.folder} already, and stay where they are.", stacklevel=2
        )


def _new_to(folder: SortingFolder, images: Images, index: int) -> bool:
    with suppress(InputError):  # It is named when it is read for its features.
        return not folder.holds(images, index)
    return True


def suggest_to_folder(
    model: ImagePredictor | None, X: ImageInput, folder: PathLike, n: int = 50, *, device: str = "auto"
) -> tuple[int, list[str]]:
    """Copy what `suggest` picks into a folder for each guessed class, or without a classifier into `_unsorted`.

    Images that the folder holds already aren't suggested. Returns the number copied, and why any input failed.
    """
    images = model.as_images(X) if model is not None else X if isinstance(X, Images) else Images(X, keep=True)
    with sorting_into(folder, images) as sorting:
        failed, images = dict[int, str](), images.part([k for k in range(len(images)) if _new_to(sorting, images, k)])
        chosen = suggest(model, images, n, failed=failed, device=device).tolist() if len(images) else []
        classes, guesses = np.empty(0), [None] * len(chosen)
        if chosen and isinstance(model, ImageClassifier):
            classes, guesses = model.classes_, model.predict(images.part(chosen)).tolist()
        if chosen:
            copy_all(sorting, images, classes.tolist(), dict(zip(chosen, guesses, strict=True)))
            if model is not None:
                sorting.mark_as_suggested()
    return len(chosen), list(failed.values())
