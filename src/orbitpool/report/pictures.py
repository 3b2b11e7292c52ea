"""Galleries and mosaics of images."""

import os

import numpy as np

from orbitpool.io.images.display import displayable
from orbitpool.io.images.sources import Images

SHOWN = 24  # Pictures in a gallery, however many images there are: this bounds the page's size.


def mosaic(cells: np.ndarray, gap: float = np.nan) -> np.ndarray:
    """(row, column, height, width, ...) → one image, with a line of `gap` between the cells."""
    padded = np.pad(cells, [(0, 0), (0, 0), (0, 1), (0, 1)] + [(0, 0)] * (cells.ndim - 4), constant_values=gap)
    rows, columns, height, width = padded.shape[:4]
    return padded.swapaxes(1, 2).reshape(rows * height, columns * width, *cells.shape[4:])[:-1, :-1]


class Cards:
    """Makes the entries of a gallery of these images."""

    def __init__(self, images: Images) -> None:
        shared = os.path.commonprefix([images.name(index) for index in range(len(images))])  # noqa: RUF071
        self.images, self._start = images, max(shared.rfind("/"), shared.rfind("\\")) + 1

    def name(self, index: int) -> str:
        """From the folder that all the images share: the rest of a path is noise, and private."""
        return self.images.name(index)[self._start :]

    def __call__(self, index: int, *lines: str) -> dict[str, object]:
        return {"picture": displayable(self.images[index], 192), "file": self.name(index), "lines": lines}
