"""The progress callback of the command and of `verbose=True`: a bar with the time left, on standard error."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from orbitpool.runtime.progress import Progress, is_reporting, reporting

LOG_SECONDS = 20  # A log file can't redraw a bar, so it gets a new line this often.


class _Bar:
    def __init__(self, first: Progress) -> None:
        from rich import progress as rich
        from rich.console import Console

        shares = rich.BarColumn(), rich.TaskProgressColumn()
        times = rich.TimeElapsedColumn(), "left", rich.TimeRemainingColumn()
        self.console, self.logged = Console(stderr=True), time.monotonic()
        self.display = rich.Progress(
            "{task.description}", *shares, *times, console=self.console, refresh_per_second=2, redirect_stdout=False
        )
        self.task = self.display.add_task(first.task, total=first.total)
        self.display.start()

    def show(self, state: Progress) -> None:
        self.display.update(self.task, completed=state.done)
        if not (self.console.is_terminal or self.console.is_jupyter) and time.monotonic() - self.logged > LOG_SECONDS:
            self.console.print(self.display.get_renderable())
            self.logged = time.monotonic()


@contextmanager
def progress_bars(enabled: bool) -> Iterator[None]:
    """Draw a bar for each task in the block, unless the program has supplied a callback of its own."""
    if not enabled or is_reporting():
        yield
        return
    bar: _Bar | None = None

    def draw(state: Progress) -> None:
        nonlocal bar
        bar = bar or _Bar(state)
        bar.show(state)
        if state.finished:
            bar.display.stop()
            bar = None

    try:
        with reporting(draw):
            yield
    finally:
        if bar is not None:
            bar.display.stop()
