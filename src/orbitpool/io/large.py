"""Images too large to hold: tiled TIFF and OME-Zarr, read and written a tile at a time."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from orbitpool.errors import InputError
from orbitpool.io.atomic import replacing
from orbitpool.io.images import TIFF
from orbitpool.io.tiff import arrange, calibration_of, named_axes
from orbitpool.io.writing import tiff_options

TILE = 1024  # Of the file that is written.
LARGE_PIXELS = 2**25  # A TIFF page with more is not read whole.


def is_large(path: Path) -> bool:
    if path.suffix.lower() not in TIFF:
        return path.suffix.lower() == ".zarr"
    try:
        with tifffile.TiffFile(path, _multifile=False) as file:
            page = file.pages.first
            return page.is_tiled and page.imagelength * page.imagewidth > LARGE_PIXELS
    except (OSError, ValueError, IndexError):
        return False  # The ordinary reader says what is wrong with it.


class LargeImage(ExitStack):
    """The full resolution of a file. Use it in a `with` block."""

    def __init__(self, path: Path, channels: Sequence[int] | None, channel_axis: int | str | None) -> None:
        super().__init__()
        try:
            import zarr
        except ImportError:
            raise InputError(f"Can't read {path} tile by tile without zarr: pip install zarr.") from None
        self.path, self.channels = path, channels
        self.array: Any
        try:
            if path.is_dir():
                group = zarr.open_group(path, mode="r")
                attributes: Any = dict(group.attrs)
                self.scales = attributes.get("ome", attributes)["multiscales"][0]
                self.axes = "".join(axis["name"][0].upper() for axis in self.scales["axes"])
                self.array, self.zarr_format = group[self.scales["datasets"][0]["path"]], group.metadata.zarr_format
            else:
                file = self.enter_context(tifffile.TiffFile(path, _multifile=False))
                series = file.series[0]
                self.axes = named_axes(series.axes, series.shape, channel_axis)
                self.calibration = calibration_of(file, series.keyframe)
                if series.keyframe.photometric == tifffile.PHOTOMETRIC.PALETTE:
                    raise InputError("it has a palette; save it as grey or RGB")
                self.array = zarr.open_array(self.enter_context(series.aszarr(level=0)), mode="r")
            self.height, self.width = (self.array.shape[self.axes.index(axis)] for axis in "YX")
        except (KeyError, IndexError, ValueError, TypeError, OSError) as error:
            self.close()
            raise InputError(
                f"Can't read {path} tile by tile, as an OME-Zarr (0.4 or later) or TIFF: {error}."
            ) from error
        self.stack = {k: self.array.shape[k] for k, axis in enumerate(self.axes) if axis not in "YXCS"}
        self.slices = math.prod(self.stack.values())

    def read(self, plane: int, rows: slice, columns: slice) -> np.ndarray:
        """(height, width, channel)"""
        place = dict(zip(self.stack, np.unravel_index(plane, tuple(self.stack.values()) or 1), strict=False))
        index = tuple(
            int(place[k]) if k in place else {"Y": rows, "X": columns}.get(a, slice(None))
            for k, a in enumerate(self.axes)
        )
        try:
            pixels = arrange(self.array[index], "".join(axis for axis in self.axes if axis in "YXCS"))[0]
            return pixels if self.channels is None else pixels[..., list(self.channels)]
        except (ValueError, RuntimeError, IndexError) as error:
            raise InputError(f"Can't read {self.path}: it is damaged, or lacks the channels ({error}).") from error

    def write_like(self, target: Path, tiles: Iterator[np.ndarray], values: np.ndarray) -> None:
        """Write masks of TILE pixels, given slice by slice and row by row, as the same kind of file."""
        colour, dtype = values.ndim == 2, np.dtype(np.uint8 if values.dtype == bool else values.dtype)
        tiles = (tile.astype(dtype) for tile in tiles)
        with replacing(target) as partial:
            if self.path.is_dir():
                self._write_zarr(partial, tiles, dtype, colour)
                return
            shape = (self.slices,) * (self.slices > 1) + (self.height, self.width) + (3,) * colour
            options = tiff_options(self.calibration, "Z" * (self.slices > 1) + "YX" + "S" * colour, dtype)
            options |= {"imagej": False, "bigtiff": math.prod(shape) * dtype.itemsize > 2**31, "maxworkers": 1}
            tifffile.imwrite(
                partial,
                tiles,
                shape=shape,
                dtype=dtype,
                tile=(TILE, TILE),
                photometric="rgb" if colour else "minisblack",
                **options,
            )

    def _write_zarr(self, target: Path, tiles: Iterator[np.ndarray], dtype: np.dtype, colour: bool) -> None:
        import zarr

        if colour and "C" not in self.axes:
            raise InputError(f"{self.path} has no channel axis to hold a colour mask.")
        shape = [
            (3 if colour else 1) if axis == "C" else size
            for axis, size in zip(self.axes, self.array.shape, strict=True)
        ]
        scales = self.scales | {"datasets": [self.scales["datasets"][0] | {"path": "0"}]}
        modern = self.zarr_format == 3
        attributes: Any = {"ome": {"version": "0.5", "multiscales": [scales]}} if modern else {"multiscales": [scales]}
        naming: Any = (
            {"dimension_names": [axis["name"] for axis in scales["axes"]]}
            if modern
            else {"chunk_key_encoding": {"name": "v2", "separator": "/"}}
        )
        group = zarr.create_group(target, zarr_format=self.zarr_format, attributes=attributes)
        array = group.create_array(
            "0", shape=shape, dtype=dtype, chunks=tuple(TILE if a in "YX" else 1 for a in self.axes), **naming
        )
        corners = product(np.ndindex(*self.stack.values()), range(0, self.height, TILE), range(0, self.width, TILE))
        for (place, y, x), tile in zip(corners, tiles, strict=True):
            at = dict(zip(self.stack, place, strict=True))
            spans = {"Y": slice(y, y + TILE), "X": slice(x, x + TILE), "C": slice(None) if colour else 0}
            array[tuple(at[k] if k in at else spans[a] for k, a in enumerate(self.axes))] = (
                np.moveaxis(tile, -1, 0) if colour else tile
            )
