"""The size, shape and brightness of each object in a label image."""

import math
import os
from typing import Any

import numpy as np
from skimage.measure import regionprops

from orbitpool.errors import InputError
from orbitpool.io.images.picture import Picture
from orbitpool.io.images.placement import PixelSize, map_place, pixel_size
from orbitpool.io.images.sources import Images
from orbitpool.io.masks.checks import distinct
from orbitpool.io.masks.object_labels import MOST_AREAS, ObjectStyle
from orbitpool.io.masks.sources import mask_source
from orbitpool.io.masks.values import is_binary, pixel_values

SHAPE_COLUMNS = "area", "x", "y", "perimeter", "major_axis", "minor_axis", "eccentricity", "solidity", "touches_border"


def _axes(offsets: np.ndarray) -> tuple[float, float]:
    """Of the ellipse that has the second moments of these (pixel, 2) offsets from the centre."""
    minor, major = 4 * np.sqrt(np.linalg.eigvalsh(offsets.T @ offsets / len(offsets)).clip(min=0))
    return float(major), float(minor)


def _physical(row: dict[str, Any], offsets: np.ndarray, size: PixelSize) -> dict[str, Any]:
    major, minor = _axes(offsets * [size.height, size.width])
    square = math.isclose(size.height, size.width, rel_tol=1e-3)  # The perimeter's estimator needs square pixels.
    return {
        "unit": size.unit,
        "area_physical": row["area"] * size.height * size.width,
        "perimeter_physical": row["perimeter"] * size.width if square else None,
        "major_axis_physical": major,
        "minor_axis_physical": minor,
    }


def _brightness(values: np.ndarray, known: np.ndarray) -> dict[str, Any]:
    """From (pixel, channel) values, of which only the `known` count."""
    totals, counts = np.where(known, values, 0).sum(0, dtype=np.float64).tolist(), known.sum(0).tolist()
    row: dict[str, Any] = {}
    for channel, (total, count) in enumerate(zip(totals, counts, strict=True)):
        row |= {f"mean_{channel}": total / count if count else None, f"total_{channel}": total if count else None}
    return row


def measure_plane(
    labels: np.ndarray,
    image: Picture | None,
    *,
    size: PixelSize | None = None,
    corner: tuple[int, int] = (0, 0),
    whole: tuple[int, int] | None = None,
) -> list[dict[str, Any]]:
    """A row for each object of (height, width) labels, in the order of their numbers, from a picture of one slice.

    The labels may be a window, whose top left `corner` lies in an image of the `whole` height and width.
    """
    calibration, rows, last = image.calibration if image else {}, [], np.subtract(whole or labels.shape, 1)
    size, place = size or pixel_size(calibration), map_place(calibration)
    pixels, missing = image.shown(None, "") if image else (None, None)
    for region in regionprops(labels):
        at, points = (0, *region.coords.T), region.coords + corner
        centre = points.mean(0)
        major, minor = _axes(points - centre)
        eccentricity = math.sqrt(1 - (minor / major) ** 2) if major else 0.0
        touches = bool(points.min() == 0 or (points == last).any())
        shape = len(points), *centre[::-1].tolist(), float(region.perimeter), major, minor, eccentricity
        row = {"object": region.label} | dict(
            zip(SHAPE_COLUMNS, (*shape, float(region.solidity), touches), strict=True)
        )
        if pixels is not None:
            row |= _brightness(pixels[at], np.isfinite(pixels[at]) & (True if missing is None else ~missing[at]))
        if size:
            row |= _physical(row, points - centre, size)
        if place:
            row["map_x"], row["map_y"] = place.on_map(centre[::-1] + 0.5).tolist()
        rows.append(row)
    return rows


def measure(
    labels: Any, image: Any = None, *, pixel_size: float | tuple[float, float] | None = None, unit: str = "um"
) -> list[dict[str, Any]]:
    """One row for each object, with the columns of `objects.csv`. `pandas.DataFrame(rows)` makes a table of them.

    Parameters
    ----------
    labels
        A label image, or its path: 0 is the background, and each object has its own whole number. In a stack, each
        slice is measured on its own. Outlines, colours and the areas of a binary mask are numbered from 1.
    image
        The image that it labels, or its path, for each channel's mean and total, and the file's pixel size.
    pixel_size, unit
        The side of a pixel, or its height and width, in place of the file's.
    """
    images = None if image is None else Images([image], keep=True)
    name = os.fspath(labels) if isinstance(labels, str | os.PathLike) else "of labels"
    mask, picture = mask_source([labels], images).picture(0), images.picture(0) if images else None
    numbers, coloured = pixel_values(mask, name, indices=mask.palette is not None)
    if numbers.dtype.kind == "f" and not (numbers % 1 == 0).all():
        raise InputError(f"The mask {name} must hold whole numbers, one for each object.")
    if picture and picture.pixels.shape[:3] != numbers.shape:
        raise InputError(f"The labels have the shape {numbers.shape}, but the image {picture.pixels.shape[:3]}.")
    if coloured or mask.object_classes is not None or (numbers.max() != 1 and is_binary(distinct(numbers))):
        numbers = ObjectStyle().labels(mask, name)
    elif numbers.max() == 1:  # One object, perhaps in pieces, or a mask of many.
        areas = ObjectStyle().labels(mask, name)
        numbers = areas if numbers.dtype == bool or areas.max() > MOST_AREAS else numbers
    size, rows = None, []
    if pixel_size is not None:
        height, width = np.broadcast_to(pixel_size, 2).tolist()
        size = PixelSize(height, width, unit)
    for index, plane in enumerate(numbers):
        found, ranks = np.unique(np.r_[0, plane.ravel().clip(min=0)], return_inverse=True)  # Numbers may be huge.
        for row in measure_plane(ranks[1:].reshape(plane.shape), picture and picture.plane(index), size=size):
            rows.append({"slice": index} | row | {"object": int(found[row["object"]])})
    return rows
