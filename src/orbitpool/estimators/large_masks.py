"""Segment an image that is too large to hold, one tile at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from orbitpool.estimators.segmenter import TIPoolSegmenter, most_likely
from orbitpool.io import large
from orbitpool.io.writing import stored


def segment_large(model: TIPoolSegmenter, source: Path, target: Path) -> None:
    image, values = large.LargeImage(source, model.channels, model.channel_axis), stored(model.classes_)
    pixels = model.fitted_.pixels

    def masks() -> Iterator[np.ndarray]:
        for plane in range(image.slices):
            for tile in model.tiles(image.height, image.width, large.TILE):
                raw = pixels.conform_tile(image.read(plane, *tile.read), str(source), model.fitted_.scaling.mean)
                yield values[most_likely(model.predict_tile(raw, tile)).numpy()]

    with image:
        image.write_like(target, masks(), values)
