"""A classifier's answers, written to a CSV. Each function returns the messages of the inputs that failed."""

from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from orbitpool.estimators.classifying import FramedEstimator, ImageClassifier
from orbitpool.estimators.jobs import Job, Rows, input_files
from orbitpool.io.atomic import PathLike
from orbitpool.io.outputs import check_outputs
from orbitpool.io.tables import write_table

PIECE = 256


def _table(
    model: FramedEstimator,
    X: Any,
    output: Path,
    header: list[str],
    row: Callable[[np.ndarray], list[Any]],
    function: Any,
    resume: bool,
    force: bool,
) -> list[str]:
    images = model._images(X)

    def work(indices: range, failed: dict[int, str]) -> Rows:
        values = model._apply(images, function, indices, failed)
        good = (index for index in indices if index not in failed)
        return [[images.name(index), *row(found)] for index, found in zip(good, values, strict=True)]

    job = Job(model, images, output, output, header[:2], PIECE, work)
    with job.running(lambda _: check_outputs([output], input_files(images), force=force), resume=resume) as result:
        if result is None:
            return []
        rows, failures = result
        if (first := next(rows, None)) is not None:  # With nothing to write, an earlier file stays.
            write_table(output, ["file", *header], chain([first], rows))
    return failures


def predict_to_csv(
    model: ImageClassifier, X: Any, output: PathLike, *, resume: bool = False, force: bool = True
) -> list[str]:
    """Write `file`, `label`, `confidence` and one `p_<class>` column a class.

    Parameters
    ----------
    resume
        The finished part of an interrupted call is always kept. With `resume`, it is an error if that call had
        another model; without, the work starts again.
    force
        False refuses to replace an existing file. An input is never replaced.
    """
    names = [str(name) for name in model.classes_]

    def row(probabilities: np.ndarray) -> list[Any]:
        return [names[probabilities.argmax()], float(probabilities.max()), *probabilities.tolist()]

    header = ["label", "confidence", *(f"p_{name}" for name in names)]
    return _table(model, X, Path(output), header, row, model._probabilities, resume, force)


def embed_to_csv(
    model: ImageClassifier, X: Any, output: PathLike, *, resume: bool = False, force: bool = True
) -> list[str]:
    """Write `file` and the invariant features `f0`, `f1`, ... The options are those of `predict_to_csv`."""
    header = [f"f{index}" for index in range(model.fitted_.features)]
    return _table(model, X, Path(output), header, np.ndarray.tolist, model.network_.features, resume, force)
