"""Images of any depth and any number of channels, as something a screen can show."""

import colorsys
import os

import numpy as np
from PIL import Image

from orbitpool.io.images.sources import Images

SHOWN = 24  # Pictures in a gallery, however many images there are: this bounds the page's size.


def displayable(image: np.ndarray, side: int = 512) -> np.ndarray:
    """(height, width, channel) → 8-bit RGB of at most `side` pixels.

    8-bit grey and RGB are left as they are. Anything else is stretched between percentiles, and more than
    three channels are each given a hue.
    """
    channels = image.shape[-1]
    if image.dtype != np.uint8 or channels not in (1, 3):
        values = np.where(np.isfinite(image), image, np.nan).astype(np.float32)
        axes = (0, 1, 2) if channels == 3 else (0, 1)
        low, high = np.nanpercentile(values, [0.2, 99.8], axis=axes, keepdims=True)
        high = np.where(high > low, high, np.nanmax(values, axis=axes, keepdims=True))  # A few bright spots.
        values = np.nan_to_num((values - low) / np.maximum(high - low, 1e-30)).clip(0, 1)
        if channels not in (1, 3):
            hues = np.array([colorsys.hsv_to_rgb((1 / 3 + k / channels) % 1, 1, 1) for k in range(channels)])
            values = values @ (hues / np.maximum(hues.sum(0), 1) ** 0.7)
        image = (255 * values.clip(0, 1)).round().astype(np.uint8)
    picture = Image.fromarray(np.ascontiguousarray(np.broadcast_to(image, (*image.shape[:2], 3))))
    picture.thumbnail((side, side))
    return np.asarray(picture)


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
