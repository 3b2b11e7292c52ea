"""Images too large to hold: tiled TIFF and OME-Zarr, read and written a tile at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, cached_property
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from orbitpool.errors import InputError
from orbitpool.io.atomic import replacing
from orbitpool.io.images.alpha import Alpha
from orbitpool.io.images.axes import slice_axes
from orbitpool.io.images.channel_files import channel_files
from orbitpool.io.images.missing import MaskedPixels, gaps, medians_of_tiles, replaced
from orbitpool.io.images.ome_zarr import ZarrImage
from orbitpool.io.images.picture import Picture, flipped_axes, is_transposed
from orbitpool.io.images.pixels import PixelFormat
from orbitpool.io.images.reading import TIFF, naming_errors
from orbitpool.io.images.tiff import TiffImage
from orbitpool.io.images.tiff_colours import needs_pillow
from orbitpool.io.masks.style import MaskStyle
from orbitpool.io.masks.writing import stored_classes, write_tiff_mask

TILE = 1024  # The side of a tile in the file that is written.
LARGE_PIXELS = 2**25  # A tiled TIFF whose page has more pixels than this is read tile by tile.

Window = tuple[slice, slice]


def is_large(path: Path) -> bool:
    if path.suffix.lower() not in TIFF:
        return path.suffix.lower() == ".zarr"
    try:
        with tifffile.TiffFile(path, _multifile=False) as file:
            page = file.pages.first
            large = page.is_tiled and page.imagelength * page.imagewidth > LARGE_PIXELS
            return large and not needs_pillow(page) and len(channel_files(path)) == 1
    except Exception:  # The ordinary reader says what is wrong with it.
        return False


def _windows(height: int, width: int) -> list[Window]:
    """The rows and columns of each tile, row by row."""
    corners = product(range(0, height, TILE), range(0, width, TILE))
    return [(slice(y, min(y + TILE, height)), slice(x, min(x + TILE, width))) for y, x in corners]


def _mirrored(span: slice, length: int) -> slice:
    start, stop, _ = span.indices(length)
    return slice(length - stop, length - start)


class LargeImage(ExitStack):
    """The full resolution of a file, upright. Use it in a `with` block."""

    def __init__(self, path: Path, channels: Sequence[int] | None, channel_axis: int | str | None) -> None:
        super().__init__()
        if not find_spec("zarr"):
            raise InputError(f"Can't read {path} tile by tile without zarr: pip install zarr.")
        self.path, self.channels = path, channels
        with ExitStack() as files, naming_errors(path):
            self.source = ZarrImage(path) if path.is_dir() else TiffImage(path, channel_axis, files, whole=False)
            self.enter_context(files.pop_all())
        axes, shape = self.source.axes, self.source.shape
        self._stored_size = shape[axes.index("Y")], shape[axes.index("X")]
        self.height, self.width = self._stored_size[:: -1 if is_transposed(self.source.orientation) else 1]
        self.slices = math.prod(length for _, length in slice_axes(axes, shape))

    @cached_property
    def _alpha(self) -> Alpha:
        tiff, places = self.source, list(product(range(self.slices), _windows(*self._stored_size)))
        assert isinstance(tiff, TiffImage)
        return tiff.judge_alpha(lambda: (tiff.stored_window(plane, *window) for plane, window in places))

    def picture(self, plane: int, rows: slice, columns: slice) -> Picture:
        """What the ordinary reader's picture holds in this window of one slice."""
        flipped = flipped_axes(self.source.orientation)
        rows = _mirrored(rows, self.height) if 1 in flipped else rows
        columns = _mirrored(columns, self.width) if 2 in flipped else columns
        if is_transposed(self.source.orientation):
            rows, columns = columns, rows
        with naming_errors(self.path):
            if isinstance(self.source, ZarrImage):
                return self.source.window(plane, rows, columns)
            return self.source.window(plane, rows, columns, self._alpha)

    @property
    def calibration(self) -> dict[str, Any]:
        return self.source.calibration

    def reader(self, plane: int, pixels: PixelFormat) -> Callable[[slice, slice], np.ndarray]:
        """The function that gives a window of one slice as `pixels.conform` would give it from the whole slice.

        The medians and the range of values are found in passes over the tiles, and only if they are needed.
        """
        name, windows = str(self.path), _windows(self.height, self.width)

        def shown(rows: slice, columns: slice) -> MaskedPixels:
            picture = self.picture(plane, rows, columns)
            if pixels.channels == 1 and self.channels is None:
                picture.check_is_colour(name)
            values, declared = picture.shown(self.channels, name)
            return values[0], gaps(values, declared)[0]

        @cache
        def medians() -> np.ndarray:
            return medians_of_tiles(lambda: (shown(*window) for window in windows), name)

        def filled(rows: slice, columns: slice) -> np.ndarray:
            values, missing = shown(rows, columns)
            return replaced(values, missing, medians()) if missing.any() else values

        convert = pixels.conversion(lambda: (filled(*window) for window in windows), name)
        return lambda rows, columns: convert(filled(rows, columns))

    def write_like(self, target: Path, tiles: Iterator[np.ndarray], style: MaskStyle) -> None:
        """Write tiles in the values of `stored_classes`, slice by slice and row by row, as the same kind of file."""
        if isinstance(self.source, TiffImage):
            options = self.source.calibration | {"tile": (TILE, TILE), "maxworkers": 1}
            write_tiff_mask(target, tiles, (self.slices, self.height, self.width), style, self.source.stack, options)
            return
        places = ((plane, *window) for plane in range(self.slices) for window in _windows(self.height, self.width))
        with replacing(target) as partial:
            self.source.write_like(partial, zip(places, tiles, strict=True), stored_classes(style), TILE)
