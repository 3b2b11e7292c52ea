"""Segment an image that is too large to hold, one tile at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from orbitpool.estimators.segmenter import TIPoolSegmenter, most_likely
from orbitpool.io import large


def segment_large(model: TIPoolSegmenter, source: Path, target: Path) -> None:
    image = large.LargeImage(source, model.channels, model.channel_axis)

    def labels() -> Iterator[np.ndarray]:
        for plane in range(image.slices):
            read = image.reader(plane, model.fitted_.pixels)
            for tile in model.tiles(image.height, image.width, large.TILE):
                yield most_likely(model.predict_tile(read(*tile.read), tile)).numpy()

    with image:
        image.write_like(target, labels(), model.fitted_.masks)
