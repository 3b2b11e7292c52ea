"""Answers for whole images, written to a CSV. Each function returns the messages of the inputs that failed."""

from collections.abc import Callable
from itertools import chain
from pathlib import Path

import numpy as np

from orbitpool.estimators.image_predictor import ImagePredictor
from orbitpool.inference.jobs import Job, Rows, input_files
from orbitpool.io.atomic import PathLike
from orbitpool.io.images.sources import ImageInput
from orbitpool.io.outputs import check_outputs
from orbitpool.io.result_tables import write_table

PIECE = 256


def _table(
    model: ImagePredictor,
    X: ImageInput,
    output: Path,
    header: list[str],
    row: Callable[[np.ndarray], list[object]],
    function: Callable[..., np.ndarray],
    resume: bool,
    force: bool,
) -> list[str]:
    images = model.as_images(X)

    def work(indices: range, failed: dict[int, str]) -> Rows:
        piece = images.part(indices)
        values = function(piece, failed=failed)
        good = (index for index in range(len(piece)) if index not in failed)
        return [[piece.name(index), *row(found)] for index, found in zip(good, values, strict=True)]

    def check(own: set[Path]) -> None:
        check_outputs([output], chain(model.files, input_files(images)), force=force, replaceable=own)

    job = Job(model, images, output, output, header[:2], PIECE, work)
    with job.running(check, resume=resume) as result:
        if result is None:
            return []
        rows, failures = result
        if (first := next(rows, None)) is not None:  # With nothing to write, an earlier file stays.
            write_table(output, ["file", *header], chain([first], rows))
    return failures


def predict_to_csv(
    model: ImagePredictor, X: ImageInput, output: PathLike, *, resume: bool = False, force: bool = True
) -> list[str]:
    """Write `file` and the target's columns: for classes, `label`, `confidence` and one `p_<class>` each.

    Parameters
    ----------
    resume
        The finished part of an interrupted call is always kept. With `resume`, it is an error if that call had
        another model; without, the work starts again.
    force
        False refuses to replace an existing file. An input is never replaced.
    """
    target = model.target_
    return _table(model, X, Path(output), target.columns(), target.row, model.activations, resume, force)


def embed_to_csv(
    model: ImagePredictor, X: ImageInput, output: PathLike, *, resume: bool = False, force: bool = True
) -> list[str]:
    """Write `file` and the invariant features `f0`, `f1`, ... The options are those of `predict_to_csv`."""
    header = [f"f{index}" for index in range(model.fitted_.features)]
    return _table(model, X, Path(output), header, np.ndarray.tolist, model.features, resume, force)
