"""OME-Zarr images, read and written a window at a time."""

import math
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from orbitpool.errors import InputError
from orbitpool.io.images.axes import arrange, window_index
from orbitpool.io.images.picture import Picture, check_holds

Json = dict[str, Any]
AXIS_TYPES = {
    "t": "time",
    "time": "time",
    "c": "channel",
    "channel": "channel",
    "z": "space",
    "y": "space",
    "x": "space",
}
# A Zarr may leave out blank chunks, so these only stop a large array that holds next to nothing.
LARGE_BYTES, BEST_RATIO = 2**26, 100_000


def _attributes(group: Any) -> Json:
    """A group's OME attributes. From version 0.5 on, they lie under the key `ome`."""
    attributes = dict(group.attrs)
    return attributes.get("ome", attributes)


def _image_group(root: Any, path: Path) -> Any:
    """The group itself, or the first of the numbered groups that bioformats2raw puts the images in."""
    attributes = _attributes(root)
    if "multiscales" in attributes:
        return root
    if "plate" in attributes or "well" in attributes:
        raise InputError("it is a plate or a well, not one image. Copy each field's folder to a name ending in .zarr")
    series = _attributes(root["OME"]).get("series") if "OME" in root else None
    series = series or sorted((name for name in root.group_keys() if name.isdigit()), key=int)
    if not series:
        raise InputError("it has no `multiscales` attribute, so it is not an OME-Zarr image")
    if len(series) > 1:
        warnings.warn(f"{path} holds {len(series)} separate images; only the first is used.", stacklevel=2)
    return root[series[0]]


def _described_axes(scales: Json) -> list[Json]:
    """Each axis's name and type. Version 0.3 gives only names, and earlier ones always have five axes."""
    axes = [{"name": axis} if isinstance(axis, str) else axis for axis in scales.get("axes", "tczyx")]
    return [
        {"type": AXIS_TYPES[name]} | axis if (name := axis["name"].lower()) in AXIS_TYPES else axis for axis in axes
    ]


def _letters(axes: list[Json]) -> str:
    """The axes as tifffile's letters. The plane is the spatial axes named y and x, or else the last two of them."""
    spatial = [k for k, axis in enumerate(axes) if axis.get("type", "space") == "space"]
    named = {axes[k]["name"].lower(): k for k in spatial}
    if len(spatial) < 2:
        raise InputError("it has fewer than two spatial axes")
    y, x = (named["y"], named["x"]) if {"y", "x"} <= set(named) else spatial[-2:]
    return "".join(
        {y: "Y", x: "X"}.get(k, "C" if axis.get("type") == "channel" else "Q") for k, axis in enumerate(axes)
    )


def _with_axis_at(position: int, holder: Json) -> Json:
    """A copy of `holder` whose scales and translations have an identity for a new axis at `position`."""
    if "coordinateTransformations" not in holder:
        return holder
    steps = [dict(step) for step in holder["coordinateTransformations"]]
    for step in steps:
        for key, identity in ("scale", 1), ("translation", 0):
            if key in step:
                step[key] = [*step[key][:position], identity, *step[key][position:]]
    return holder | {"coordinateTransformations": steps}


class ZarrImage:
    """The full resolution of the first image in an OME-Zarr."""

    orientation = 1

    def __init__(self, path: Path) -> None:
        import zarr

        group = _image_group(zarr.open_group(path, mode="r"), path)
        self._scales, self._format = _attributes(group)["multiscales"][0], group.metadata.zarr_format
        self._array = group[self._scales["datasets"][0]["path"]]
        self._described = _described_axes(self._scales)
        self.axes, self.shape = _letters(self._described), tuple(self._array.shape)
        if len(self.axes) != len(self.shape) or not all(self.shape):
            raise InputError(f"it declares {len(self.axes)} axes, but its shape is {self.shape}")
        if self._array.nbytes > LARGE_BYTES:
            check_holds(self.shape, declared=self._array.nbytes, stored=self._array.nbytes_stored(), ratio=BEST_RATIO)

    @property
    def calibration(self) -> dict[str, Any]:
        """The pixel size, in the form that an OME-TIFF has it."""
        steps = [*self._scales["datasets"][0].get("coordinateTransformations", ())]
        steps += self._scales.get("coordinateTransformations", ())
        sizes = {}
        for letter in "YX":
            at = self.axes.index(letter)
            if unit := self._described[at].get("unit"):
                sizes[f"PhysicalSize{letter}"] = math.prod(step["scale"][at] for step in steps if "scale" in step)
                sizes[f"PhysicalSize{letter}Unit"] = unit
        return {"metadata": sizes}

    def window(self, plane: int, rows: slice, columns: slice) -> Picture:
        return Picture(arrange(self._array[window_index(self.axes, self.shape, plane, rows, columns)], self.axes))

    def write_like(
        self, target: Path, tiles: Iterable[tuple[tuple[int, slice, slice], np.ndarray]], classes: np.ndarray, side: int
    ) -> None:
        """Write a mask with this image's axes and pixel size, from each tile's window and values."""
        import zarr

        axes, shape, described = self.axes, list(self.shape), list(self._described)
        scales, level, colour = self._scales, self._scales["datasets"][0], classes.ndim == 2
        shape = [1 if axis == "C" else length for axis, length in zip(axes, shape, strict=True)]
        if colour and "C" not in axes:
            at = int(described[0].get("type") == "time")  # The format puts channels after time and before space.
            axes, scales, level = axes[:at] + "C" + axes[at:], _with_axis_at(at, scales), _with_axis_at(at, level)
            described.insert(at, {"name": "c", "type": "channel"})
            shape.insert(at, 1)
        if colour:
            shape[axes.index("C")] = 3
        scales = scales | {"datasets": [level | {"path": "0"}]}
        if isinstance(scales.get("axes", [""])[0], dict):
            scales["axes"] = described
        elif "axes" in scales:
            scales["axes"] = [axis["name"] for axis in described]
        attributes: Json = {"multiscales": [scales]}
        naming: Json = {"chunk_key_encoding": {"name": "v2", "separator": "/"}}
        if self._format == 3:
            attributes = {"ome": {"version": "0.5"} | attributes}
            naming = {"dimension_names": [axis["name"] for axis in described]}
        group = zarr.create_group(target, zarr_format=self._format, attributes=attributes)
        chunks = tuple(side if axis in "YX" else 1 for axis in axes)
        array = group.create_array("0", shape=shape, dtype=classes.dtype, chunks=chunks, **naming)
        for window, tile in tiles:
            index = window_index(axes, tuple(shape), *window)
            lengths = [len(range(length)[span]) for span, length in zip(index, shape, strict=True)]
            block = np.empty(lengths, classes.dtype)
            arrange(block, axes)[0] = np.atleast_3d(tile)  # `arrange` gives a view, since there is one slice.
            array[index] = block
