"""Long jobs over many images: shared between processes, resumable, and not stopped by one bad file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from orbitpool.errors import InputError
from orbitpool.estimators.base import Estimator
from orbitpool.io.digests import digest_of, digest_of_files, unchanged_files
from orbitpool.io.images.contents import content_digests
from orbitpool.io.images.sources import Images
from orbitpool.io.journal import Entry, Journal, Record, journal_files, records
from orbitpool.io.outputs import locked, work_path
from orbitpool.runtime.processes import gathered, own_share, rank, wait_for_all
from orbitpool.runtime.progress import progress

Rows = list[list[Any]]


def input_files(images: Images) -> Iterator[Path]:
    """Every file that the images are read from."""
    return (file for index in range(len(images)) for file in images.files(index))


def written_files(journals: Sequence[Path]) -> dict[Path, str]:
    """The digests of what these journals' runs wrote, or had begun to write, and that nobody has changed since."""
    found: dict[Path, str] = {}
    for journal in journals:
        latest = {name: digest for _, record in records(journal) for name, digest in record["files"].items()}
        found |= unchanged_files(journal.parent, latest)
    return found


@dataclass
class _RecordedRows:
    """Reads the rows from the journals each time, so that they need not fit in memory."""

    entries: list[Entry]

    def __iter__(self) -> Iterator[list[Any]]:
        return (row for entry in self.entries for row in entry.read()["rows"])


@dataclass
class Job:
    """Work on the images in pieces. A piece of an earlier attempt is kept if nothing about it has changed:
    the model, the options, the images' names and contents, and the files that it wrote.
    """

    model: Estimator
    images: Images
    output: Path
    """The file or folder that the user named."""
    anchor: Path
    """The lock and the journals are kept beside this path."""
    options: Sequence[object]
    piece_size: int
    work: Callable[[range, dict[int, str]], Rows]
    """Gives the rows of these images, and notes in the dictionary why any of them failed."""
    outputs_of: Callable[[range], list[Path]] = lambda indices: []
    """The files that `work` writes for these images."""
    tables: Sequence[Path] = ()
    """Files that are written from the rows, together with `anchor`."""

    @cached_property
    def _prefix(self) -> Path:
        return gathered([work_path(self.anchor, "journal")])[0]  # For a pipe, each process would choose its own.

    @cached_property
    def _identity(self) -> str:
        return digest_of([self.model.digest(), *self.options])[:16]

    @contextmanager
    def running(
        self, check: Callable[[set[Path]], None], *, resume: bool
    ) -> Iterator[tuple[Iterable[list[Any]], list[str]] | None]:
        """Do the work, then yield all rows in order and the failures' messages; None in all but the first process.

        `check` may refuse the outputs, given those that an earlier attempt wrote. With `resume`, the journals of
        another model or other options are an error. The journals are deleted once the block has succeeded, unless
        some images failed and others didn't: a later run then has only the failed pieces to do.
        """
        with nullcontext() if rank() else locked(work_path(self.anchor, "lock"), self.output):
            earlier = journal_files(self._prefix, self._identity)
            if not rank():
                if resume and not earlier and journal_files(self._prefix):
                    raise InputError(
                        f"The interrupted run on {self.output} had another model or other options. "
                        "Repeat its command, or start again without --resume."
                    )
                check(set(written_files(earlier)))
            wait_for_all()
            pieces = gathered(self._own_pieces(earlier))
            if rank():
                yield None
                return
            rows = _RecordedRows([entry for entry, _ in pieces])
            failures = [message for _, messages in pieces for message in messages]
            before = self._anchor_state()
            yield rows, failures
            unfinished = 0 < len(failures) < len(self.images)
            if unfinished and self._anchor_state() != before:  # The later run may replace this table, which is its own.
                record = {"inputs": "", "failed": True, "files": self._digests([self.anchor, *self.tables])}
                Journal(self._prefix, self._identity).add(record)
            kept = journal_files(self._prefix, self._identity) if unfinished else []
            for path in set(journal_files(self._prefix)) - set(kept):
                path.unlink()

    def _anchor_state(self) -> tuple[int, int] | None:
        """Something that changes whenever the file at `anchor` is written."""
        return (self.anchor.stat().st_ino, self.anchor.stat().st_mtime_ns) if self.anchor.is_file() else None

    def _name(self, output: Path) -> str:
        """An output's path from the journals' folder, which stays the same when that folder is renamed."""
        path, folder = output.resolve(), self._prefix.parent
        return str(path.relative_to(folder) if path.is_relative_to(folder) else path)

    def _digests(self, outputs: list[Path]) -> dict[str, str]:
        return {self._name(path): digest_of_files([path]) for path in outputs}

    def _own_pieces(self, earlier: list[Path]) -> list[tuple[Entry, list[str]]]:
        """Where each piece of this process is recorded, with the messages of its failures."""
        finished = {
            (record["inputs"], digest_of(record["files"])): entry
            for path in earlier
            for entry, record in records(path)
            if not record["failed"]  # The cause, such as a drive that was away, may have passed.
        }
        journal, pieces = Journal(self._prefix, self._identity), []
        own, contents = own_share(len(self.images)), content_digests(self.images)
        with self.model.working(), progress("Predicting", len(own)) as advance:
            for start in own[:: self.piece_size]:
                indices = range(start, min(start + self.piece_size, own.stop))
                inputs = digest_of([(self.images.name(index), contents(index)) for index in indices])
                outputs, failed = self.outputs_of(indices), dict[int, str]()
                entry = finished.get((inputs, digest_of(self._digests(outputs)))) if finished else None
                if entry is None:
                    entry = self._do_piece(journal, indices, inputs, outputs, failed)
                pieces.append((entry, list(failed.values())))
                advance(len(indices))
        return pieces

    def _do_piece(
        self, journal: Journal, indices: range, inputs: str, outputs: list[Path], failed: dict[int, str]
    ) -> Entry:
        record: Record = {"inputs": inputs, "failed": True, "files": dict.fromkeys(map(self._name, outputs))}
        if outputs:  # If the run is killed while it writes these, the next one must know that they are its own.
            journal.add(record)
        rows = self.work(indices, failed)
        return journal.add(record | {"failed": bool(failed), "files": self._digests(outputs), "rows": rows})
