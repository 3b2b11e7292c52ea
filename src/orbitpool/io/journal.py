"""A record of finished pieces of a long job, so that it can go on after an interruption."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from orbitpool.errors import InputError


class Journal:
    """One line of JSON a piece, after a first line that identifies the job."""

    def __init__(self, path: Path, identity: str, *, resume: bool) -> None:
        self.path, self.done = path, 0
        heading = identity.encode() + b"\n"
        if not (resume and path.exists() and path.stat().st_size >= len(heading)):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(heading)
        with path.open("r+b") as file:
            if file.readline() != heading:
                raise InputError(f"{path} comes from another model or other inputs. Run without --resume.")
            end = file.tell()
            while (line := file.readline()).endswith(b"\n"):
                self.done, end = self.done + 1, end + len(line)
            file.truncate(end)  # A kill may have torn the last line.

    def add(self, piece: Any) -> None:
        with self.path.open("ab") as file:
            file.write(json.dumps(piece).encode() + b"\n")


def pieces(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        file.readline()
        yield from map(json.loads, file)
