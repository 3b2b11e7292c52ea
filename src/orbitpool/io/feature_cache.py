"""Rows of bytes on disk, each under a digest of the image that it was computed from."""

import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

from orbitpool.errors import InputError

MOST_BYTES = 4 * 2**30  # Beyond this, the files that have been unused for longest are deleted.


class FeatureCache:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        connection.execute("PRAGMA page_size = 65536")
        connection.execute("CREATE TABLE IF NOT EXISTS features (image TEXT PRIMARY KEY, row BLOB)")

    def get(self, images: Sequence[str]) -> list[bytes | None]:
        found = (
            self.connection.execute("SELECT row FROM features WHERE image = ?", [key]).fetchone() for key in images
        )
        return [row and row[0] for row in found]

    def put(self, rows: Mapping[str, bytes]) -> None:
        with self.connection:
            self.connection.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", rows.items())


def _make_room(folder: Path, in_use: Path) -> None:
    total = 0
    with suppress(OSError):  # Another run may be using or deleting them.
        for path in sorted(folder.glob("*.features"), key=lambda path: -path.stat().st_mtime):
            total += path.stat().st_size
            if total > MOST_BYTES and path != in_use:
                path.unlink()


@contextmanager
def feature_cache(identity: str) -> Iterator[FeatureCache]:
    """The cache of one way of computing features. It lies in `ORBITPOOL_CACHE`, or else in the user's cache folder."""
    folder = Path(os.environ.get("ORBITPOOL_CACHE") or user_cache_path("orbitpool"))
    path = folder / f"{identity[:32]}.features"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
        with closing(sqlite3.connect(path, timeout=600)) as connection:
            yield FeatureCache(connection)
    except (sqlite3.Error, OSError) as error:
        raise InputError(
            f"The cache {path} can't be used ({error}). Delete it, or set ORBITPOOL_CACHE to a folder with room."
        ) from error
    _make_room(folder, path)
