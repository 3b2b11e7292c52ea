"""Each object as an image of its own, for sorting into classes and for classifying."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from orbitpool.io.atomic import replacing
from orbitpool.io.datasets.sorted_copies import tiff_bytes

MARGIN, LEAST_MARGIN = 0.2, 4  # Around an object's box: this share of its longer side, or this many pixels.
_CROP_NAME = re.compile(r"(.+)_(?:\d+-)?\d+\.(?:png|tif)")


def crops_of(labels: np.ndarray, pixels: np.ndarray, numbers: list[int]) -> Iterator[np.ndarray]:
    """These objects' (height, width, channel) crops, which turn with the image.

    Other objects, and what lies beyond the image, get the background's median, so it is plain which object is meant.
    """
    boxes = ndimage.find_objects(labels)
    for number in numbers:
        box = boxes[number - 1]
        margin = max(round(MARGIN * max(labels[box].shape)), LEAST_MARGIN)
        window = tuple(slice(max(side.start - margin, 0), side.stop + margin) for side in box)
        crop, near = pixels[window], labels[window]
        beyond = [
            (max(margin - side.start, 0), max(side.stop + margin - length, 0))
            for side, length in zip(box, labels.shape, strict=True)
        ]
        fill = np.nanmedian(crop[near == (0 if (near == 0).any() else number)], axis=0).astype(crop.dtype)
        kept = np.pad((near == 0) | (near == number), beyond)
        yield np.where(kept[..., None], np.pad(crop, [*beyond, (0, 0)]), fill)


def write_crop(start: Path, crop: np.ndarray) -> Path:
    """Write a PNG where that holds the values as they are, and else a TIFF. `start` is its path without a suffix."""
    if (crop.dtype.name, crop.shape[2]) in (("uint8", 1), ("uint8", 3), ("uint16", 1)):
        Image.fromarray(crop[..., 0] if crop.shape[2] == 1 else crop).save(buffer := io.BytesIO(), "PNG")
        path, contents = start.with_name(f"{start.name}.png"), buffer.getvalue()
    else:
        path, contents = start.with_name(f"{start.name}.tif"), tiff_bytes(crop[None])
    with replacing(path) as partial:
        partial.write_bytes(contents)
    return path


def earlier_crops(folder: Path) -> dict[str, list[Path]]:
    """The files that are named like crops, by their image's stem. Those that were sorted into subfolders are safe."""
    found: dict[str, list[Path]] = {}
    for path in folder.iterdir() if folder.is_dir() else ():
        if name := _CROP_NAME.fullmatch(path.name):
            found.setdefault(name[1], []).append(path)
    return found
