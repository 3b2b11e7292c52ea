"""What is made of one image's objects: their measurements, classes, crops and outlines."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from orbitpool.analysis.measurements import measure_plane
from orbitpool.errors import InputError
from orbitpool.estimators.image_predictor import ImageClassifier
from orbitpool.inference.crops import crops_of, write_crop
from orbitpool.io.images.picture import Picture
from orbitpool.io.images.placement import map_place
from orbitpool.io.images.sources import Images
from orbitpool.io.outlines.writing import Outline, polygons_of, write_geojson, write_rois

ENDINGS = {
    "probabilities": "_probabilities.tif",
    "rois": "_rois.zip",
    "geojson": ".geojson",
    "overlays": "_overlay.png",
}


@dataclass(frozen=True)
class Wanted:
    """What to write beside the masks. `segment_to_folder` explains each."""

    probabilities: bool = False
    objects: bool = False
    crops: bool = False
    classify_with: ImageClassifier | None = None
    rois: bool = False
    geojson: bool = False
    overlays: bool = False

    def __post_init__(self) -> None:
        if self.classify_with is not None and not isinstance(self.classify_with, ImageClassifier):
            raise InputError("--classify-with takes a classifier that was trained on crops of the objects.")

    @property
    def files(self) -> list[str]:
        """The keys of `ENDINGS` for the further files of each image."""
        return [kind for kind in ENDINGS if getattr(self, kind)]

    @property
    def tables(self) -> bool:
        return self.objects or self.crops or self.classify_with is not None

    @property
    def needs_objects(self) -> bool:
        return self.tables or self.rois or self.geojson or self.overlays


@dataclass
class FoundObjects:
    """Collects the objects of one image, a slice or a window at a time."""

    wanted: Wanted
    shape: tuple[int, ...]
    """(slice, height, width)."""
    crop_start: Path
    """What the path of each crop starts with."""
    rows: list[dict[str, Any]] = field(default_factory=list)
    outlines: list[Outline] = field(default_factory=list)

    def add(
        self,
        plane: int,
        labels: np.ndarray,
        picture: Picture,
        classes: Sequence[str],
        *,
        numbers: np.ndarray | None = None,
        corner: tuple[int, int] = (0, 0),
    ) -> None:
        """Add the objects of (height, width) labels, of which number k has the class `classes[k - 1]`.

        For a window whose top left is at `corner`, `numbers[k]` is the number in the whole image, or 0 to skip it.
        """
        own = labels if numbers is None else labels * (numbers > 0)[labels]
        rows = measure_plane(own, picture, corner=corner, whole=(self.shape[1], self.shape[2]))
        local, boxes = [row["object"] for row in rows], ndimage.find_objects(own)
        for row, number in zip(rows, local, strict=True):
            row |= {"slice": plane, "object": int(number if numbers is None else numbers[number])}
            row["class"] = classes[number - 1]
        if rows and (self.wanted.crops or self.wanted.classify_with):
            self._use_crops(rows, list(crops_of(labels, picture.visible()[0], local)))
        for row, number in zip(rows, local, strict=True) if self.wanted.rois or self.wanted.geojson else ():
            down, across = box = boxes[number - 1]
            polygons = polygons_of(own[box] == number, corner[0] + down.start, corner[1] + across.start)
            self.outlines.append(Outline(row["object"], row["class"], plane, polygons))
        self.rows += rows

    def _use_crops(self, rows: list[dict[str, Any]], crops: list[np.ndarray]) -> None:
        if model := self.wanted.classify_with:
            found = model.assess(Images(crops, channels=model.channels, channel_axis=-1))
            choices = model.target_.choose(found.activations)
            for row, choice, activations, novelty in zip(rows, choices, found.activations, found.novelty, strict=True):
                row |= {"class": str(model.classes_[choice]), "confidence": float(activations[choice])}
                row["unfamiliar"] = None if np.isnan(novelty) else bool(novelty > 1)
        for row, crop in zip(rows, crops, strict=True) if self.wanted.crops else ():
            number = f"{row['slice']}-" * (self.shape[0] > 1) + str(row["object"])
            row["crop"] = write_crop(self.crop_start.with_name(f"{self.crop_start.name}_{number}"), crop).name

    def write_outlines(self, paths: dict[str, Path], calibration: dict[str, Any], stack: dict[str, int]) -> None:
        depth = stack.get("Z", 1) if stack else self.shape[0]
        if self.wanted.rois:
            write_rois(paths["rois"], self.outlines, self.shape[0], depth)
        if self.wanted.geojson:
            write_geojson(paths["geojson"], self.outlines, depth, map_place(calibration))
