"""A small description of an image by which it can be compared with another at every angle at once.

The image is sampled on rings about its centre, and each ring is Fourier transformed. A turn then changes only
the phases, and a mirror image conjugates them.
"""

from functools import cache

import numpy as np
import torch
from PIL import Image
from torch import Tensor

THUMBNAIL_SIDE = 32  # The side of a thumbnail, in pixels.
RINGS, HARMONICS = 8, 14  # The rings that are sampled, and the Fourier coefficients that are kept of each.
ANGLES = 96  # The number of samples on a ring, and also of the rotations that are tried.
LARGEST_VALUE = 1e30  # Beyond this a float marks a missing pixel.


def crop_side(height: int, width: int) -> int:
    """The largest power of two that fits in an image."""
    return 1 << min(height, width).bit_length() - 1


def thumbnails(image: np.ndarray) -> np.ndarray:
    """Four grey, square thumbnails of a (height, width, channel) image.

    The first is all of it, stretched, and survives a resizing that changes the aspect ratio. The second is the largest
    central square, and survives a turn by any angle. The last two are the central squares of `crop_side` pixels and of
    half that; one of them survives a turn that enlarges the canvas.
    """
    if image.dtype.kind == "f":
        image = np.where(np.abs(image) < LARGEST_VALUE, image, 0)
    grey = image[..., 0].astype(np.float32, order="C")
    for channel in range(1, image.shape[-1]):
        grey += image[..., channel]
    picture, (height, width), crop = Image.fromarray(grey), grey.shape, crop_side(*grey.shape)
    sizes = [(height, width), *((side, side) for side in (min(height, width), crop, crop / 2))]
    views = {}
    for rows, columns in set(sizes):
        box = (width - columns) / 2, (height - rows) / 2, (width + columns) / 2, (height + rows) / 2
        views[rows, columns] = np.asarray(picture.resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BILINEAR, box))
    return np.array([views[size] for size in sizes])


@cache
def _ring_transform() -> np.ndarray:
    """The matrix, (pixel, ring × harmonic × 2), from a thumbnail to the real and imaginary parts of its spectra."""
    radii = (np.arange(RINGS) + 0.5) * (THUMBNAIL_SIDE / 2 - 1) / RINGS
    points = radii[:, None] * np.exp(2j * np.pi * np.arange(ANGLES) / ANGLES)
    axis = np.arange(THUMBNAIL_SIDE) - (THUMBNAIL_SIDE - 1) / 2
    weights = np.exp(-(np.abs((axis + 1j * axis[:, None]).reshape(-1, 1, 1) - points) ** 2) / 2 / 0.9**2)
    weights /= weights.sum(0)
    weights -= np.average(weights.mean(2), 1, radii)[:, None, None]  # This takes out the mean brightness.
    spectra = np.fft.rfft(weights * np.sqrt(radii)[:, None])[..., :HARMONICS]  # Each ring counts by its area.
    spectra[..., 1:] *= 2**0.5  # Each of these also stands for its negative frequency.
    return np.stack([spectra.real, spectra.imag], -1).reshape(THUMBNAIL_SIDE * THUMBNAIL_SIDE, -1).astype(np.float32)


def ring_spectra(views: np.ndarray) -> np.ndarray:
    """The ring spectra of (..., side, side) thumbnails, as (..., ring, harmonic, 2) in float16.

    Each thumbnail's spectra have norm 1, or norm 0 if it is blank.
    """
    pixels = torch.from_numpy(views).flatten(-2)
    spectra = (pixels - pixels[..., :1]) @ torch.from_numpy(_ring_transform())
    unit = torch.nn.functional.normalize(spectra.double(), dim=-1, eps=1e-30)
    return unit.unflatten(-1, (RINGS, HARMONICS, 2)).half().numpy()


def aligned_distances(first: Tensor, second: Tensor) -> Tensor:
    """The distance between complex spectra, (..., ring, harmonic), under the best turn with or without a mirror."""
    products = torch.stack([(first * second.conj()).sum(-2), (first * second).sum(-2)], dim=-2)
    phases = torch.arange(HARMONICS)[:, None] * torch.arange(ANGLES) * (2 * torch.pi / ANGLES)
    correlations = products.real @ phases.cos() - products.imag @ phases.sin()
    return (2 - 2 * correlations.amax((-2, -1))).clamp(min=0).sqrt()
