"""Segment an image that is too large to hold, one tile at a time."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from orbitpool.estimators.segmenter import TIPoolSegmenter
from orbitpool.io.masks import large
from orbitpool.runtime.progress import progress


def segment_large(model: TIPoolSegmenter, source: Path, target: Path) -> None:
    image = large.LargeImage(source, model.channels, model.channel_axis)

    def labels() -> Iterator[np.ndarray]:
        for plane in range(image.slices):
            read = image.reader(plane, model.fitted_.pixels)
            for tile in model.tiles(image.height, image.width, large.TILE):
                yield model.target_.most_likely(model.predict_tile(read(*tile.read), tile)).numpy()
                advance(1)

    count = image.slices * math.ceil(image.height / large.TILE) * math.ceil(image.width / large.TILE)
    with image, progress("Predicting", count) as advance:
        image.write_like(target, labels(), model.target_.style)
