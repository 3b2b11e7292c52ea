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
    # CVAT, which adds `attributes`, and some other programs call every mask of run lengths a crowd.
    crowds = [bool(own.get("iscrowd")) and "attributes" not in own for own in document["annotations"]]
    meant = not all(crowds)
    for annotation, crowd in zip(document["annotations"], crowds, strict=True):
        name = names.get(annotation["category_id"], str(annotation["category_id"]))
        images[annotation["image_id"]].objects.append((CROWD * (crowd and meant) + name, annotation))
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
        sheet.shapes.append(Shape(area, name))
