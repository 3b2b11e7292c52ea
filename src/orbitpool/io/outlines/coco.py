"""COCO's JSON, which holds the objects of many images."""

import warnings
from typing import Any, NamedTuple

from pycocotools import mask as run_lengths

from orbitpool.io.outlines.shapes import Area, Shape, Sheet

CROWD = "__crowd__"
"""Starts the class of a shape that covers many objects."""


class CocoImage(NamedTuple):
    described: dict[str, Any]
    objects: list[tuple[str, dict[str, Any]]]
    """Each annotation, after its class."""


def is_coco(document: Any) -> bool:
    return isinstance(document, dict) and {"images", "annotations"} <= set(document)


def images_of(document: dict[str, Any]) -> dict[str, CocoImage]:
    """By their file names."""
    names = {category["id"]: str(category["name"]) for category in document.get("categories", ())}
    images = {image["id"]: CocoImage(image, []) for image in document["images"]}
    for annotation in document["annotations"]:
        category = annotation["category_id"]
        images[annotation["image_id"]].objects.append((names.get(category, str(category)), annotation))
    return {image.described["file_name"].replace("\\", "/"): image for image in images.values()}


def read_coco(image: CocoImage, sheet: Sheet) -> None:
    sheet.check_size(image.described.get("height"), image.described.get("width"))
    for name, annotation in image.objects:
        drawn = annotation.get("segmentation") or []
        if isinstance(drawn, dict):
            sheet.check_size(*drawn["size"])
            coded = drawn if isinstance(drawn["counts"], str) else run_lengths.frPyObjects(drawn, *drawn["size"])
        elif polygons := [polygon for polygon in drawn if len(polygon) >= 6]:
            coded = run_lengths.merge(run_lengths.frPyObjects(polygons, sheet.height, sheet.width))
        else:
            sheet.skipped.append(f"box or line {name!r}")
            continue
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            area = Area.of(run_lengths.decode(coded))
        sheet.shapes.append(Shape(area, CROWD * bool(annotation.get("iscrowd")) + name))
