"""YOLO's text files: on each line a class's number, and a polygon in fractions of the image's width and height."""

from pathlib import Path

import numpy as np
import yaml

from orbitpool.errors import InputError
from orbitpool.io.outlines.shapes import Shape, Sheet

NAME_FILES = "classes.txt", "data.yaml", "dataset.yaml", "obj.names"
LEVELS = 3  # They are looked for this many folders up, as from `labels/train/a.txt` to `data.yaml`.


def _class_names(path: Path) -> dict[int, str]:
    for file in (folder / name for folder in path.absolute().parents[:LEVELS] for name in NAME_FILES):
        if file.is_file():
            text = file.read_text("utf-8-sig")
            names = yaml.safe_load(text).get("names", {}) if file.suffix == ".yaml" else text.splitlines()
            return {int(k): str(v).strip() for k, v in (names.items() if isinstance(names, dict) else enumerate(names))}
    return {}


def read_yolo(path: Path, sheet: Sheet) -> None:
    names = _class_names(path)
    for number, line in enumerate(path.read_text("utf-8-sig").splitlines(), 1):
        if not (values := np.array(line.split(), float)).size:
            continue
        name, points = names.get(int(values[0]), f"class {values[0]:g}"), values[1:]
        points = points[: len(points) // 2 * 2].reshape(-1, 2)  # A prediction's line ends with its confidence.
        if len(points) < 3:
            sheet.skipped.append(f"box {name!r}")
        elif points.max() > 1.5:
            raise InputError(f"line {number} has {points.max():g}, where YOLO has fractions of the image's size")
        else:
            sheet.shapes.append(Shape(sheet.filled([points * [sheet.width, sheet.height]]), name))
