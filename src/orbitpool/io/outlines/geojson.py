"""GeoJSON: QuPath's, in pixels, and a GIS program's, in the coordinates of its GeoTIFF."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from orbitpool.errors import InputError
from orbitpool.io.images.placement import MapPlace
from orbitpool.io.outlines.shapes import UNNAMED, Shape, Sheet

CLASS_KEYS = "classification", "class", "class_name", "classname", "label", "category"


def features_of(document: Any) -> list[dict[str, Any]] | None:
    """None if this JSON isn't GeoJSON. QuPath also writes a bare list of features."""
    if isinstance(document, list):
        return document if all(isinstance(item, dict) and "geometry" in item for item in document) else None
    kind = document.get("type") if isinstance(document, dict) else None
    return document["features"] if kind == "FeatureCollection" else [document] if kind == "Feature" else None


def _polygons(geometry: dict[str, Any]) -> Iterator[list[Any]]:
    if geometry.get("type") == "Polygon":
        yield geometry["coordinates"]
    elif geometry.get("type") == "MultiPolygon":
        yield from geometry["coordinates"]
    for part in geometry.get("geometries", ()):
        yield from _polygons(part)


def _class_of(properties: dict[str, Any]) -> str:
    lowered = {key.lower(): value for key, value in properties.items()}
    found = next((lowered[key] for key in CLASS_KEYS if lowered.get(key) not in (None, "")), UNNAMED)
    return (found.get("name") or ": ".join(found["names"])) if isinstance(found, dict) else str(found)


def _check_system(document: Any, place: MapPlace) -> None:
    named = (document.get("crs") or {}).get("properties", {}).get("name", "") if isinstance(document, dict) else ""
    code = re.search(r"EPSG:+(\d+)$", named.replace("OGC:1.3:CRS84", "EPSG:4326"))
    if code and place.epsg and int(code[1]) != place.epsg:
        raise InputError(
            f"it is in EPSG:{code[1]}, and its image in EPSG:{place.epsg}. Export it in the image's system"
        )


def read_geojson(document: Any, sheet: Sheet, depth: int, place: MapPlace | None) -> None:
    """`depth` is how many slices each point in time has. A QuPath cell is its outer boundary, not its nucleus."""
    detections = False
    for feature in sorted(features_of(document) or (), key=lambda feature: not _is_detection(feature)):
        geometry, properties = feature.get("geometry") or {}, feature.get("properties") or {}
        from_qupath, name = bool({"objectType", "object_type", "isLocked"} & set(properties)), _class_of(properties)
        polygons = [[np.array(ring, float)[:, :2] for ring in rings] for rings in _polygons(geometry) if rings]
        if not polygons:
            sheet.skipped.append(f"{geometry.get('type', 'empty').lower()} {properties.get('name') or name!r}")
            continue
        if place and not from_qupath:
            _check_system(document, place)
            polygons = [[place.in_pixels(ring) for ring in rings] for rings in polygons]
        at, detections = geometry.get("plane", {}), detections or _is_detection(feature)
        plane = at.get("t", 0) * depth + at.get("z", 0) if at or from_qupath else None
        encloses = not _is_detection(feature) and (detections or name == UNNAMED)
        sheet.shapes.append(Shape(sheet.united([*map(sheet.filled, polygons)]), name, plane, may_be_region=encloses))


def _is_detection(feature: dict[str, Any]) -> bool:
    properties = feature.get("properties") or {}
    kind = properties.get("objectType") or properties.get("object_type") or feature.get("id")
    return kind in ("cell", "detection", "PathCellObject", "PathDetectionObject")
