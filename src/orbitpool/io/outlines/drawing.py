"""A file of outlines, as the mask of one image."""

import json
import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from yaml import YAMLError

from orbitpool.errors import InputError, first_line
from orbitpool.io.datasets.folders import examples
from orbitpool.io.images.picture import Picture
from orbitpool.io.images.placement import map_place
from orbitpool.io.outlines import coco, fiji, geojson, labelme, yolo
from orbitpool.io.outlines.layering import layered
from orbitpool.io.outlines.shapes import Sheet

SUFFIXES = ".roi", ".zip", ".geojson", ".json", ".txt"


def is_drawing(item: object) -> bool:
    return isinstance(item, str | os.PathLike) and os.fspath(item).lower().endswith(SUFFIXES)


@contextmanager
def reading(path: object) -> Iterator[None]:
    """Turn whatever goes wrong with this file into a message that names it."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"Can't read the outlines in {path}: {error} is missing.") from None
    except (ValueError, TypeError, IndexError, AttributeError, OSError, BadZipFile, struct.error, YAMLError) as error:
        raise InputError(f"Can't read the outlines in {path}: {first_line(error).rstrip('.')}.") from None


@dataclass(frozen=True)
class Drawing(os.PathLike):
    """The path of a file of outlines. If that is COCO's, `entry` is the part of it for one image."""

    path: str
    entry: coco.CocoImage | None = field(default=None, repr=False)

    def __fspath__(self) -> str:
        return self.path

    def _read(self, sheet: Sheet, image: Picture, name: str) -> None:
        path, depth = Path(self.path), image.stack.get("Z", 1) if image.stack else len(image.pixels)
        if self.entry:
            coco.read_coco(self.entry, sheet)
        elif path.suffix.lower() in (".roi", ".zip"):
            fiji.read_fiji(path, sheet, len(image.pixels), depth)
        elif path.suffix.lower() == ".txt":
            yolo.read_yolo(path, sheet)
        elif labelme.is_labelme(document := json.loads(path.read_bytes())):
            labelme.read_labelme(document, sheet)
        elif geojson.features_of(document) is not None:
            geojson.read_geojson(document, sheet, depth, map_place(image.calibration))
        elif coco.is_coco(document):
            raise InputError(f"it is COCO's, for many images. Get the part for {name} from pair_masks")
        else:
            raise InputError("it is neither GeoJSON nor LabelMe's or COCO's JSON")

    def picture(self, image: Picture, name: str) -> Picture:
        """The shapes on the image `name` by their numbers, as `layered` gives them, and with their classes."""
        slices, sheet = len(image.pixels), Sheet(*image.pixels.shape[1:3])
        with reading(self.path):
            self._read(sheet, image, name)
            drawn = len(sheet.shapes)
            sheet.shapes = [shape for shape in sheet.shapes if shape.area.mask.any()]
            if drawn and not sheet.shapes:
                raise InputError(f"none of them lies on {name}. They may be in other units, or for another image")
            if sheet.skipped and not drawn:
                raise InputError(f"it has no areas, only {examples(sheet.skipped)}. Outline each object")
            if (last := max((shape.plane or 0 for shape in sheet.shapes), default=0)) >= slices:
                raise InputError(f"a shape is on slice {last + 1}, and {name} has {slices}")
        planes, regions = zip(*(layered(sheet, plane) for plane in range(slices)), strict=True)
        notes = [f"skipped {len(sheet.skipped)} without an area ({examples(sheet.skipped)})"] * bool(sheet.skipped)
        notes += [f"skipped {drawn - len(sheet.shapes)} outside the image"] * (drawn > len(sheet.shapes))
        if crowds := sum(shape.name.startswith(coco.CROWD) for shape in sheet.shapes):
            notes.append(f"took {crowds} with `iscrowd` for crowds, which count as no object")
        if named := sorted({repr(region) for plane in regions for region in plane}):
            notes.append(f"took {examples(named)} for the labelled region, and left out the background beyond it")
        if notes:
            warnings.warn(f"Of the shapes for {name} in {self.path}: {'; '.join(notes)}.", stacklevel=2)
        return Picture(np.stack(planes)[..., None], object_classes=tuple(shape.name for shape in sheet.shapes))
