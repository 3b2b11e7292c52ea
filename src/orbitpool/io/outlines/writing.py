"""Predicted objects as Fiji's ROIs and as GeoJSON."""

import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from roifile import ROI_TYPE, ImagejRoi, roiwrite
from skimage.measure import find_contours, points_in_poly

from orbitpool.io.atomic import replacing
from orbitpool.io.images.placement import MapPlace
from orbitpool.io.outlines.shapes import UNNAMED

MOVE, LINE, CLOSE = 0, 1, 4  # The steps of a path in ImageJ.


class Outline(NamedTuple):
    number: int
    name: str
    plane: int
    polygons: list[list[np.ndarray]]
    """Each piece's closed outer ring of (x, y) points, and then those of its holes."""


def _signed_area(ring: np.ndarray) -> float:
    x, y = (ring - ring[0]).T
    return float(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2


def polygons_of(mask: np.ndarray, top: int, left: int) -> list[list[np.ndarray]]:
    """Rings that pass halfway between the centres of the pixels inside and outside, so filling them gives the mask."""
    rings = []
    for contour in find_contours(np.pad(mask, 1), 0.5, fully_connected="high"):
        steps = np.diff(contour, axis=0)
        corners = contour[:-1][(steps != np.roll(steps, 1, 0)).any(1)]
        rings.append(np.r_[corners, corners[:1]][:, ::-1] + [left - 0.5, top - 0.5])
    polygons = [[ring] for ring in sorted(rings, key=_signed_area) if _signed_area(ring) > 0]
    for hole in (ring for ring in rings if _signed_area(ring) < 0):
        next(polygon for polygon in polygons if points_in_poly(hole[:1], polygon[0])[0]).append(hole)
    return polygons


def _roi(outline: Outline, slices: int, depth: int) -> ImagejRoi:
    rings = [ring[:-1] for polygon in outline.polygons for ring in polygon]
    parts = [outline.name] * (outline.name != UNNAMED) + [f"{outline.plane + 1:04}"] * (slices > 1)
    roi = ImagejRoi.frompoints(np.concatenate(rings), name="-".join([*parts, f"{outline.number:04}"]))
    if slices > 1:
        roi.position = outline.plane + 1
        roi.t_position, roi.z_position = (index + 1 for index in divmod(outline.plane, depth))
    if len(rings) > 1:
        paths = [[MOVE, *np.c_[np.full(len(ring), LINE), ring].ravel()[1:], CLOSE] for ring in rings]
        roi.roitype, roi.multi_coordinates = ROI_TYPE.RECT, np.concatenate(paths, dtype=np.float32)
        roi.integer_coordinates = roi.subpixel_coordinates = None
        roi.n_coordinates, roi.shape_roi_size, roi.options = 0, len(roi.multi_coordinates), ImagejRoi().options
    return roi


def write_rois(path: Path, outlines: Sequence[Outline], slices: int, depth: int) -> None:
    """A .zip for the ROI Manager. `depth` is how many of the `slices` each point in time has."""
    entries = (f"{outline.plane + 1:04}-{outline.number:04}" for outline in outlines)
    with replacing(path) as partial:
        roiwrite(partial, (_roi(outline, slices, depth) for outline in outlines), name=entries, mode="w")


def _feature(outline: Outline, depth: int, place: MapPlace | None) -> dict[str, Any]:
    polygons, properties = outline.polygons, {"object": outline.number, "class": outline.name, "slice": outline.plane}
    if place:
        order = int(np.sign(np.linalg.det(place.matrix)))  # Outer rings go counter-clockwise on the map.
        polygons = [[place.on_map(ring[::order]) for ring in rings] for rings in polygons]
    else:
        properties = {"objectType": "detection", "name": str(outline.number)}
        properties |= {} if outline.name == UNNAMED else {"classification": {"name": outline.name}}
    listed = [[ring.tolist() for ring in rings] for rings in polygons]
    geometry: dict[str, Any] = {"type": "MultiPolygon", "coordinates": listed}
    if len(listed) == 1:
        geometry = {"type": "Polygon", "coordinates": listed[0]}
    if outline.plane:
        geometry["plane"] = {"c": -1, "z": outline.plane % depth, "t": outline.plane // depth}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def write_geojson(path: Path, outlines: Sequence[Outline], depth: int, place: MapPlace | None) -> None:
    """In the map's coordinates where the image has a `place`, and otherwise as QuPath's detections, in pixels."""
    document: dict[str, Any] = {"type": "FeatureCollection"}
    if place and place.epsg:
        document["crs"] = {"type": "name", "properties": {"name": f"urn:ogc:def:crs:EPSG::{place.epsg}"}}
    elif place:
        warnings.warn(f"The coordinate system of {path} has no EPSG code. Assign it the image's.", stacklevel=2)
    with replacing(path) as partial:
        partial.write_text(json.dumps(document | {"features": [_feature(o, depth, place) for o in outlines]}))
