"""A progress bar with the time left, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn, TimeRemainingColumn

LOG_SECONDS = 20  # A log file can't redraw a bar, so it gets a new line this often.


@contextmanager
def progress(description: str, total: float, *, show: bool) -> Iterator[Callable[[float], None]]:
    """Yield a function that reports an amount of finished work."""
    if not show:
        yield lambda amount: None
        return
    console, logged = Console(stderr=True), time.monotonic()
    columns = (
        "{task.description}",
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        "left",
        TimeRemainingColumn(),
    )
    with Progress(*columns, console=console, refresh_per_second=2, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total)

        def advance(amount: float) -> None:
            nonlocal logged
            bar.advance(task, amount)
            if not (console.is_terminal or console.is_jupyter) and time.monotonic() - logged > LOG_SECONDS:
                console.print(bar.get_renderable())
                logged = time.monotonic()

        yield advance
        bar.update(task, completed=total)
