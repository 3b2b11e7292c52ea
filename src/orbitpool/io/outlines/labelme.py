"""LabelMe's JSON. Its points are pixels, and a shape includes its outline, as Pillow draws it."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from orbitpool.io.outlines.shapes import Area, Shape, Sheet

AREAS = "polygon", "oriented_rectangle", "rectangle", "circle", "mask"


def is_labelme(document: Any) -> bool:
    return isinstance(document, dict) and "shapes" in document


def _area(shape: dict[str, Any], kind: str, sheet: Sheet) -> Area:
    canvas, points = Image.new("1", (sheet.width, sheet.height)), np.array(shape["points"], float)
    if kind == "mask":
        drawn = np.asarray(Image.open(io.BytesIO(base64.b64decode(shape["mask"]))).convert("L")) > 0
        canvas.paste(Image.fromarray(drawn), (int(points[0, 0]), int(points[0, 1])))
    elif kind == "circle":
        radius = np.hypot(*(points[1] - points[0]))
        ImageDraw.Draw(canvas).ellipse([*points[0] - radius, *points[0] + radius], 1, 1)
    elif kind == "rectangle":
        ImageDraw.Draw(canvas).rectangle([*points.min(0), *points.max(0)], 1, 1)
    else:
        ImageDraw.Draw(canvas).polygon(points.ravel().tolist(), 1, 1)
    return Area.of(np.asarray(canvas))


def read_labelme(document: dict[str, Any], sheet: Sheet) -> None:
    """Shapes with one label and one `group_id` are one object."""
    sheet.check_size(document.get("imageHeight"), document.get("imageWidth"))
    objects: dict[tuple[str, object], list[Area]] = {}
    for index, shape in enumerate(document["shapes"]):
        kind, group = shape.get("shape_type") or "polygon", shape.get("group_id")
        if kind in AREAS and len(shape["points"]) > (2 if kind == "polygon" else 1):
            key = str(shape["label"]), f"shape {index}" if group is None else group
            objects.setdefault(key, []).append(_area(shape, kind, sheet))
        else:
            sheet.skipped.append(f"{kind} {shape['label']!r}")
    sheet.shapes += [Shape(sheet.united(areas), name) for (name, _), areas in objects.items()]
