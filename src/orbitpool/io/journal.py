"""A record of the finished pieces of a long job, so that it can go on after an interruption.

Every process of every attempt writes a file of its own. Each line is a CRC-32 and then a record as JSON, so a
line that a kill or a power cut has torn is skipped, and its piece is done again.
"""

import glob
import json
import secrets
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

Record = dict[str, Any]


class Entry(NamedTuple):
    """The position of a record in a journal file. It is kept instead of the record, to save memory in large jobs."""

    path: Path
    offset: int

    def read(self) -> Record:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            return json.loads(file.readline()[8:])


def journal_files(prefix: Path, identity: str = "") -> list[Path]:
    """The journal files of one job or, without an `identity`, of every job that has written to this output."""
    return sorted(prefix.parent.glob(f"{glob.escape(prefix.name)}-{identity}*"))


def _check_value(text: bytes) -> bytes:
    return b"%08x" % zlib.crc32(text)


def records(path: Path) -> Iterator[tuple[Entry, Record]]:
    """Yield each intact record of a journal file, with its position."""
    offset = 0
    with path.open("rb") as file:
        for line in file:
            if line[:8] == _check_value(line[8:]):
                yield Entry(path, offset), json.loads(line[8:])
            offset += len(line)


class Journal:
    """The journal file that this process appends to. It is created with the first record."""

    def __init__(self, prefix: Path, identity: str) -> None:
        self.path = prefix.with_name(f"{prefix.name}-{identity}-{secrets.token_hex(4)}")

    def add(self, record: Record) -> Entry:
        text = json.dumps(record).encode() + b"\n"
        try:
            with self.path.open("ab") as file:
                entry = Entry(self.path, file.tell())
                file.write(_check_value(text) + text)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.path)) from error
        return entry
