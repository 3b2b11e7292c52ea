"""Answers for whole images, written to a CSV. Each function returns the messages of the inputs that failed."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from orbitpool.errors import InputError
from orbitpool.estimators.image_predictor import ImageClassifier, ImagePredictor
from orbitpool.inference.jobs import Job, Rows, input_files
from orbitpool.inference.sorting import copy_all, sorting_into
from orbitpool.io.atomic import PathLike
from orbitpool.io.images.sources import ImageInput, Images
from orbitpool.io.outputs import check_outputs
from orbitpool.io.result_tables import write_table
from orbitpool.runtime.processes import rank

PIECE = 256


def yes_or_no(answer: bool | None) -> str:
    return "" if answer is None else str(answer).lower()


def with_gaps(rows: Rows, failed: dict[int, str]) -> Rows:
    """A row for every image of a piece, given those of the images that didn't fail. The others' are empty."""
    remaining = iter(rows)
    return [[] if place in failed else next(remaining) for place in range(len(rows) + len(failed))]


def _table(
    model: ImagePredictor,
    images: Images,
    output: Path,
    header: list[str],
    cells: Callable[[Images, dict[int, str]], Rows],
    resume: bool,
    force: bool,
    then: Callable[[dict[int, object]], None] | None = None,
) -> list[str]:
    """`then` is given the first cell of each image, by its index, once the table is written."""

    def work(indices: range, failed: dict[int, str]) -> Rows:
        return with_gaps(cells(images.part(indices), failed), failed)

    def check(own: set[Path]) -> None:
        check_outputs([output], chain(model.files, input_files(images)), force=force, replaceable=own)

    first_cells = dict[int, object]()

    def named(rows: Iterable[list[object]]) -> Iterator[list[object]]:
        for index, row in enumerate(rows):
            if row:
                first_cells[index] = row[0]
                yield [images.name(index), *row]

    with Job(model, images, output, output, header[:2], PIECE, work).running(check, resume=resume) as result:
        if result is None:
            return []
        if (first := next(rows := named(result[0]), None)) is not None:  # With nothing to write, an earlier file stays.
            write_table(output, ["file", *header], chain([first], rows))
    if then and first_cells:
        then(first_cells)
    return result[1]


def predict_to_csv(
    model: ImagePredictor,
    X: ImageInput,
    output: PathLike,
    *,
    sort_into: PathLike | None = None,
    resume: bool = False,
    force: bool = True,
) -> list[str]:
    """Write `file`, the target's columns, `novelty` and `unfamiliar`.

    The columns of classes are `label`, `confidence` and one `p_<class>` each.

    Parameters
    ----------
    sort_into
        A folder that also gets a copy of each image, in a subfolder for its label.
    resume
        The finished part of an interrupted call is always kept. With `resume`, it is an error if that call had
        another model; without, the work starts again.
    force
        False refuses to replace an existing file. An input is never replaced.
    """
    target, images = model.target_, model.as_images(X)

    def cells(piece: Images, failed: dict[int, str]) -> Rows:
        found = model.assess(piece, failed=failed)
        return [
            [*target.row(activations), *(["", ""] if math.isnan(novelty) else [novelty, yes_or_no(novelty > 1)])]
            for activations, novelty in zip(found.activations, found.novelty.tolist(), strict=True)
        ]

    table = partial(
        _table, model, images, Path(output), [*target.columns(), "novelty", "unfamiliar"], cells, resume, force
    )
    if sort_into is None or rank():
        return table()
    if not isinstance(model, ImageClassifier):
        raise InputError("Only a classifier's answers can be sorted into folders.")
    with sorting_into(sort_into, images) as folder:
        return table(partial(copy_all, folder, images, model.classes_.tolist()))


def embed_to_csv(
    model: ImagePredictor, X: ImageInput, output: PathLike, *, resume: bool = False, force: bool = True
) -> list[str]:
    """Write `file` and the invariant features `f0`, `f1`, ... The options are those of `predict_to_csv`."""
    header = [f"f{index}" for index in range(model.fitted_.features)]

    def cells(piece: Images, failed: dict[int, str]) -> Rows:
        return model.features(piece, failed=failed).tolist()

    return _table(model, model.as_images(X), Path(output), header, cells, resume, force)
