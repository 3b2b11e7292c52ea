"""Images of any depth and any number of channels, as something a screen can show."""

import colorsys

import numpy as np
from PIL import Image
from skimage.segmentation import find_boundaries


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


def outlined(picture: np.ndarray, labels: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """An 8-bit RGB picture, with the edge of each numbered object in `colours[number]`."""
    edges = find_boundaries(labels, mode="inner") & (labels > 0)
    return np.where(edges[..., None], colours[labels], picture).astype(np.uint8)


def distinct_colours(count: int) -> np.ndarray:
    """(count, RGB), bright, and far apart for neighbouring numbers."""
    return (255 * np.array([colorsys.hsv_to_rgb(k * 0.382 % 1, 0.9, 1) for k in range(count)])).astype(np.uint8)
