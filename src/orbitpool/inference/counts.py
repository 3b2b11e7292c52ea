"""Counts of each class in each sample, as a long job that ends in a CSV."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from orbitpool.analysis.counts import COLUMNS, Counter
from orbitpool.estimators.image_predictor import Assessment, ImagePredictor
from orbitpool.estimators.predictor import Predictor
from orbitpool.inference.jobs import Job, Rows, input_files
from orbitpool.inference.tables import PIECE, with_gaps, yes_or_no
from orbitpool.io.atomic import PathLike
from orbitpool.io.images.sources import ImageInput, Images
from orbitpool.io.outputs import check_outputs
from orbitpool.io.result_tables import write_table
from orbitpool.training.labelled import check_one_label_each


class Pass(NamedTuple):
    """One pass of a model over many images."""

    readable: np.ndarray
    """The indices of the images that `found` has a row for."""
    found: Assessment
    failures: list[str]


@contextmanager
def assessing(
    model: ImagePredictor, images: Images, output: Path, *, resume: bool, force: bool
) -> Iterator[Pass | None]:
    """A resumable pass, after which the block writes `output`. All but the first process get None."""

    def work(indices: range, failed: dict[int, str]) -> Rows:
        found = model.assess(images.part(indices), failed=failed)
        return with_gaps(np.c_[found.novelty, found.outputs, found.appearance].tolist(), failed)

    def check(own: set[Path]) -> None:
        check_outputs([output], chain(model.files, input_files(images)), force=force, replaceable=own)

    with Job(model, images, output, output, ["assessment"], PIECE, work).running(check, resume=resume) as result:
        if result is None:
            yield None
            return
        rows = {index: np.array(row, np.float32) for index, row in enumerate(result[0]) if row}
        table = np.array(list(rows.values())) if rows else np.zeros((0, 1 + model.target_.outputs))
        outputs, appearance = np.split(table[:, 1:], [model.target_.outputs], axis=1)
        yield Pass(np.array(list(rows), int), model.assessment(outputs, table[:, 0], appearance), result[1])


def count_to_csv(
    model: Predictor,
    X: ImageInput,
    samples: Sequence[object],
    output: PathLike,
    *,
    resume: bool = False,
    force: bool = True,
) -> list[str]:
    """Write what `count` gives, where `samples` names each image's sample. Returns the messages of the failed inputs.

    `resume` and `force` are as for `predict_to_csv`.
    """
    counter, images = Counter(model), model.as_images(X)
    check_one_label_each(images, len(samples))
    with assessing(counter.model, images, Path(output), resume=resume, force=force) as done:
        if done is None:
            return []
        members = dict[str, list[int]]()
        for row, index in enumerate(done.readable.tolist()):
            members.setdefault(str(samples[index]), []).append(row)
        parts = {name: Assessment(*(column[rows] for column in done.found)) for name, rows in members.items()}
        if rows := [row for name, part in parts.items() for row in counter.rows(name, part)]:
            cells = (row | {"estimate": f"{row['estimate']:.1f}", "changed": yes_or_no(row["changed"])} for row in rows)
            write_table(output, COLUMNS, (list(row.values()) for row in cells))
    return done.failures
