"""Progress and cancelling. All long work reports to one callback, which the calling program supplies."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """The state of the task in hand. A training is several tasks, one after another."""

    task: str
    done: float
    total: float
    finished: bool = False
    """True in the task's last report."""


Callback = Callable[[Progress], object]


class Cancelled(Exception):
    """A progress callback raises this to stop the work. An estimator that was being fitted stays as it was."""


@dataclass
class _Reporter:
    callback: Callback
    latest: Progress | None = None
    """The state of the outermost task that is running."""

    def report(self, state: Progress) -> None:
        self.latest = state
        self.callback(state)


_REPORTER: ContextVar[_Reporter | None] = ContextVar("reporter", default=None)


@contextmanager
def reporting(callback: Callback) -> Iterator[None]:
    """Within the block, and in this thread, call `callback(Progress)` after every small step of orbitpool's work.

    The callback runs in the thread that does the work, and may raise `Cancelled` to stop it.
    """
    token = _REPORTER.set(_Reporter(callback))
    try:
        yield
    finally:
        _REPORTER.reset(token)


def is_reporting() -> bool:
    return _REPORTER.get() is not None


@contextmanager
def progress(task: str, total: float) -> Iterator[Callable[[float], None]]:
    """Mark a task, and yield the function that adds to the amount done.

    A task within another only repeats the outer one's state. So the callback sees one task at a time, and still gets
    its chance to cancel.
    """
    reporter = _REPORTER.get()
    if reporter is None:
        yield lambda amount: None
        return
    if (outer := reporter.latest) is not None:
        yield lambda amount: reporter.report(outer)
        return
    done = 0.0

    def advance(amount: float) -> None:
        nonlocal done
        done += amount
        reporter.report(Progress(task, done, total))

    try:
        advance(0)
        yield advance
        reporter.report(Progress(task, total, total, finished=True))
    finally:
        reporter.latest = None
