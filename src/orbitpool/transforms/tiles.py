"""Cut an image into tiles whose predictions join without a seam."""

from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple

from orbitpool.transforms.dense import Margins


class Tile(NamedTuple):
    """The rows and columns to read, keep and write for one tile."""

    read: tuple[slice, slice]
    """What the network sees: the tile and its halo, in the image's coordinates."""
    write: tuple[slice, slice]
    """The tile itself, in the image's coordinates."""
    keep: tuple[slice, slice]
    """The tile itself, in the coordinates of what was read."""
    margins: Margins


def _spans(length: int, size: int, halo: int, stride: int) -> Iterator[tuple[slice, slice, slice]]:
    for start, stop in pairwise([*range(0, length, size), length]):
        # A flipped copy counts its stride from the far end, so both margins must be whole strides.
        first = max(0, start - halo) // stride * stride
        last = length - max(0, length - stop - halo) // stride * stride
        yield slice(first, last), slice(start, stop), slice(start - first, stop - first)


def tiles(height: int, width: int, size: int, halo: int, stride: int) -> Iterator[Tile]:
    """Tiles of `size` pixels, row by row."""
    for rows, columns in product(_spans(height, size, halo, stride), _spans(width, size, halo, stride)):
        read, write, keep = zip(rows, columns, strict=True)
        yield Tile(
            read, write, keep, Margins(read[0].start, read[1].start, height - read[0].stop, width - read[1].stop)
        )
