"""Long jobs over many files: shared between processes, resumable, and not stopped by one bad file."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch.distributed as dist

from orbitpool.estimators.base import Estimator
from orbitpool.io.journal import Journal, pieces
from orbitpool.io.sources import Images
from orbitpool.training.progress import progress
from orbitpool.training.run import own_share, processes, rank

Rows = list[list[Any]]
Work = Callable[[range, dict[int, str]], Rows]


def _identity(model: Estimator, images: Images, options: Sequence[object]) -> str:
    digest = hashlib.blake2b(repr([model.fitted_.model_dump_json(), model._settings(), processes(), *options]).encode())
    for index in range(len(images)):
        digest.update(images.name(index).encode(errors="replace") + b"\0")
    return digest.hexdigest()


@contextmanager
def job(
    model: Estimator, images: Images, work: Work, output: Path, *, size: int, resume: bool, options: Sequence[object]
) -> Iterator[tuple[Iterator[list[Any]], list[str]] | None]:
    """Do `work(indices, failed)` on pieces of `size` images, keeping its rows in journals beside `output`.

    Yields all rows in order, and the messages of the files that failed; None in all but the first process.
    """
    paths = [output.with_name(f".{output.name}.journal-{process}") for process in range(processes())]
    journal = Journal(paths[rank()], _identity(model, images, options), resume=resume)
    own = own_share(len(images))[journal.done * size :]
    with progress("Predicting", len(own), show=model.verbose and not rank()) as advance, model.silenced():
        for first in own[::size]:
            indices, failed = range(first, min(first + size, own.stop)), dict[int, str]()
            journal.add([work(indices, failed), list(failed.values())])
            advance(len(indices))
    if processes() > 1:
        dist.barrier()
    if rank():
        yield None
        return
    failures: list[str] = []

    def rows() -> Iterator[list[Any]]:
        for found, failed in (piece for path in paths for piece in pieces(path)):
            failures.extend(failed)
            yield from found

    yield rows(), failures
    for path in paths:
        path.unlink()
