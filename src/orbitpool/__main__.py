"""The command as a process of its own."""

import atexit
import gc
import os
import sys

from orbitpool.cli import main


def _leave_at_once(status: list[int]) -> None:
    """Skip taking the interpreter apart, once every other exit handler has run. After a crash, `status` is empty."""
    if status:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status[0])


def run() -> None:
    """Importing torch and timm makes millions of lasting objects. Searching them for garbage again and again, and
    freeing them at exit, would take a fifth of a short command's time.
    """
    gc.set_threshold(10_000, 10, 100)
    status: list[int] = []
    atexit.register(_leave_at_once, status)  # Handlers run in reverse order, so this one comes after the libraries'.
    try:
        main()
    except SystemExit as stop:
        status.append(1 if isinstance(stop.code, str) else stop.code or 0)
        raise


if __name__ == "__main__":
    run()
