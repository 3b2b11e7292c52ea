"""Segment one image, and write its mask and whatever else is wanted of it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from orbitpool.errors import InputError
from orbitpool.estimators.instances import TIPoolInstanceSegmenter
from orbitpool.estimators.segmenter import TIPoolSegmenter
from orbitpool.inference.large_masks import find_large_objects, segment_large
from orbitpool.inference.objects import FoundObjects, Wanted
from orbitpool.io.atomic import replacing
from orbitpool.io.images.display import displayable, distinct_colours, outlined
from orbitpool.io.images.sources import Images
from orbitpool.io.masks import large
from orbitpool.io.masks.writing import write_label_image, write_mask, write_probabilities
from orbitpool.io.outlines.shapes import UNNAMED

Segmenter = TIPoolSegmenter | TIPoolInstanceSegmenter


def foreground_names(model: TIPoolSegmenter) -> dict[int, str]:
    """What `objects.csv` calls each class other than the background, by its number."""
    style = model.target_.style
    names = style.names or [" ".join(map(str, np.ravel(value) + 0)) for value in style.classes]
    return {number: name for number, name in enumerate(names) if number != model.background_}


def _connected_objects(mask: np.ndarray, names: dict[int, str]) -> tuple[np.ndarray, list[str]]:
    """The 8-connected areas of these classes as a label image, and the class of each."""
    labels, classes = np.zeros(mask.shape, np.int32), list[str]()
    for number, name in names.items():
        areas, count = ndimage.label(mask == number, np.ones((3, 3)))
        labels += (areas + len(classes)) * (areas > 0)
        classes += [name] * count
    return labels, classes


@dataclass
class ImageJob:
    model: Segmenter
    wanted: Wanted
    mask: Path
    files: dict[str, Path]
    """The path of each of `wanted.files`."""
    crop_start: Path
    check: Callable[[Path], None]
    """Refuses an output that wasn't foreseen, if it would replace something."""

    def run(self, images: Images, index: int) -> FoundObjects:
        name = images.name(index)
        if large.is_large(Path(name)):
            return self._run_large(Path(name))
        model, pixels, source = self.model, images.slices(index), images.picture(index)
        if len(pixels) > 1 and self.mask.suffix == ".png":
            raise InputError(f"{name} is an animation. Save it as a TIFF stack.")
        found = FoundObjects(self.wanted, pixels.shape[:3], self.crop_start)
        if isinstance(model, TIPoolInstanceSegmenter):
            labels = model.stack_labels(pixels, name)
            if labels.max() >= 2**16 and self.mask.suffix == ".png":
                self.mask = self.mask.with_suffix(".tif")
                self.check(self.mask)
            write_label_image(self.mask, labels, source)
            planes = ((plane, [UNNAMED] * plane.max()) for plane in labels)
        else:
            labels = (model.stack_activations if self.wanted.probabilities else model.stack_labels)(pixels, name)
            if self.wanted.probabilities:
                write_probabilities(self.files["probabilities"], labels, source)
                labels = labels.argmax(-1)
            write_mask(self.mask, labels, model.target_.style, source)
            planes = (_connected_objects(plane, foreground_names(model)) for plane in labels)
        for plane, (numbers, classes) in enumerate(planes if self.wanted.needs_objects else ()):
            found.add(plane, numbers, source.plane(plane), classes)
            if self.wanted.overlays and plane == len(pixels) // 2:
                picture = displayable(pixels[plane], max(numbers.shape))
                with replacing(self.files["overlays"]) as partial:
                    Image.fromarray(outlined(picture, numbers, distinct_colours(len(classes) + 1))).save(partial)
        found.write_outlines(self.files, source.calibration, source.stack)
        return found

    def _run_large(self, path: Path) -> FoundObjects:
        model, wanted = self.model, self.wanted
        if isinstance(model, TIPoolSegmenter) and (wanted.probabilities or wanted.needs_objects):
            raise InputError(f"{path} is segmented tile by tile, which gives neither probability maps nor objects.")
        if wanted.overlays:
            raise InputError(f"{path} is segmented tile by tile, which gives no overlay. Use --geojson or --rois.")
        with large.LargeImage(path, model.channels, model.channel_axis) as image:
            found = FoundObjects(wanted, (image.slices, image.height, image.width), self.crop_start)
            if isinstance(model, TIPoolSegmenter):
                segment_large(model, image, self.mask)
            else:
                find_large_objects(model, image, self.mask, found)
            found.write_outlines(self.files, image.calibration, getattr(image.source, "stack", {}))
        return found
