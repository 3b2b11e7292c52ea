"""Segment an image that is too large to hold, one tile at a time."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from orbitpool.estimators.instances import TIPoolInstanceSegmenter
from orbitpool.estimators.segmenter import TIPoolSegmenter
from orbitpool.inference.objects import FoundObjects
from orbitpool.io.masks import large
from orbitpool.io.masks.style import MaskStyle
from orbitpool.io.masks.writing import LONG_NUMBERS, stored_classes
from orbitpool.io.outlines.shapes import UNNAMED
from orbitpool.runtime.progress import progress
from orbitpool.transforms.tiles import tiles

# A tile is decoded with a surround of this many times the length of a long training object, or of this many pixels.
SURROUND, LEAST_SURROUND = 2.5, 128


def _write(
    image: large.LargeImage, target: Path, style: MaskStyle, tiles_of: Callable[[int], Iterator[np.ndarray]]
) -> None:
    def every_tile() -> Iterator[np.ndarray]:
        for plane in range(image.slices):
            for tile in tiles_of(plane):
                yield tile
                advance(1)

    count = image.slices * math.ceil(image.height / large.TILE) * math.ceil(image.width / large.TILE)
    with progress("Predicting", count) as advance:
        image.write_like(target, every_tile(), style)


def segment_large(model: TIPoolSegmenter, image: large.LargeImage, target: Path) -> None:
    def tiles_of(plane: int) -> Iterator[np.ndarray]:
        read, values = image.reader(plane, model.fitted_.pixels), stored_classes(model.target_.style)
        for tile in model.tiles(image.height, image.width, large.TILE):
            yield values[model.target_.most_likely(model.predict_tile(read(*tile.read), tile)).numpy()]

    _write(image, target, model.target_.style, tiles_of)


def find_large_objects(
    model: TIPoolInstanceSegmenter, image: large.LargeImage, target: Path, found: FoundObjects
) -> None:
    """Each tile sees its objects whole, and knows one that an earlier tile has seen by the place of its first pixel."""
    pool, surround = model.network_.pool, max(round(SURROUND * model.target_.sizes.length), LEAST_SURROUND)

    def tiles_of(plane: int) -> Iterator[np.ndarray]:
        read, known = image.reader(plane, model.fitted_.pixels), dict[tuple[int, int], int]()
        for tile in tiles(image.height, image.width, large.TILE, (pool.reach or 0) + surround, pool.stride):
            maps = model.predict_tile(read(*tile.read), tile._replace(keep=(slice(None), slice(None))))
            labels, top, left = model.target_.decoding(maps.numpy()), tile.read[0].start, tile.read[1].start
            boxes, earlier, numbers = ndimage.find_objects(labels), len(known), np.zeros(labels.max() + 1, np.int32)
            for number in np.setdiff1d(labels[tile.keep], 0):
                down, across = boxes[number - 1]
                first = top + down.start, left + across.start + int((labels[down.start, across] == number).argmax())
                numbers[number] = known.setdefault(first, len(known) + 1)
                reach = (
                    max(k.start - b.start, b.stop - k.stop) for k, b in zip(tile.keep, (down, across), strict=True)
                )
                if max(reach) > surround:
                    warnings.warn(
                        f"{image.path} has objects over {surround} pixels long, which tiles may cut.", stacklevel=1
                    )
            picture = replace(image.picture(plane, *tile.read), calibration=image.calibration)
            new = numbers * (numbers > earlier)
            found.add(plane, labels, picture, [UNNAMED] * len(boxes), numbers=new, corner=(top, left))
            yield numbers[labels[tile.keep]]

    _write(image, target, LONG_NUMBERS, tiles_of)
