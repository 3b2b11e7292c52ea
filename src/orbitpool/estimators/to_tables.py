"""A classifier's answers, written to a CSV. Each function returns the messages of the inputs that failed."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from orbitpool.estimators.classifying import FramedEstimator, ImageClassifier
from orbitpool.estimators.jobs import Rows, job
from orbitpool.io.atomic import PathLike
from orbitpool.io.tables import write_table

PIECE = 256


def _table(
    model: FramedEstimator,
    X: Any,
    output: PathLike,
    header: list[str],
    row: Callable[[np.ndarray], list[Any]],
    function: Any,
    resume: bool,
) -> list[str]:
    images = model._images(X)

    def work(indices: range, failed: dict[int, str]) -> Rows:
        values = model._apply(images, function, indices, failed)
        good = (index for index in indices if index not in failed)
        return [[images.name(index), *row(found)] for index, found in zip(good, values, strict=True)]

    with job(model, images, work, Path(output), size=PIECE, resume=resume, options=header[:2]) as result:
        if result is None:
            return []
        rows, failures = result
        if (first := next(rows, None)) is not None:  # With nothing to write, an earlier file stays.
            write_table(output, ["file", *header], (line for part in ([first], rows) for line in part))
    return failures


def predict_to_csv(model: ImageClassifier, X: Any, output: PathLike, *, resume: bool = False) -> list[str]:
    """Write `file`, `label`, `confidence` and one `p_<class>` column a class."""
    names = [str(name) for name in model.classes_]

    def row(probabilities: np.ndarray) -> list[Any]:
        return [names[probabilities.argmax()], float(probabilities.max()), *probabilities.tolist()]

    return _table(
        model, X, output, ["label", "confidence", *(f"p_{name}" for name in names)], row, model._probabilities, resume
    )


def embed_to_csv(model: ImageClassifier, X: Any, output: PathLike, *, resume: bool = False) -> list[str]:
    """Write `file` and the invariant features `f0`, `f1`, ..."""
    header = [f"f{index}" for index in range(model.fitted_.features)]
    return _table(model, X, output, header, np.ndarray.tolist, model.network_.features, resume)
