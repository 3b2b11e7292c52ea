"""Bringing images to the channels, bit depth and range of values that a model expects."""

import math
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Self

import numpy as np
from pydantic import BaseModel

from orbitpool.errors import InputError
from orbitpool.io.images.missing import filled
from orbitpool.io.images.picture import Parts

FULL_RANGE = 2**14  # 16-bit values above this don't come from a 10, 12 or 14-bit camera.
LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)  # The weights of red, green and blue in grey.


def _depth(image: np.ndarray) -> int:
    """8 or 16 bits; 0 for floats and other integers, which have no agreed white."""
    return {"b1": 8, "u1": 8, "u2": 16}.get(image.dtype.str[1:], 0)


def _has_unused_alpha(image: np.ndarray, parts: Parts) -> bool:
    """Whether the last channel may be an unused alpha: it is fully opaque, or the whole image is blank."""
    if image.shape[-1] not in (2, 4) or not _depth(image):
        return False
    white = 2 ** _depth(image) - 1
    return all(part[..., -1].min() == white for part in parts()) or not any(part.any() for part in parts())


def _as_float32(image: np.ndarray, *, copy: bool = False) -> np.ndarray:
    if image.dtype == bool:
        return np.where(image, np.float32(255), np.float32(0))
    return image.astype(np.float32, copy=copy)


def _white_level(peak: float) -> int | None:
    """The white level, 1 or 255, that this peak nearly reaches. Measured values, such as fluxes, give None."""
    return next((white for white in (1, 255) if 0.8 * white < peak <= white), None)


def _check_one_scale(tops: dict[float, str]) -> None:
    """Refuse images of 0-1 beside images of 0-255. `tops` has an image's name for each peak."""
    low = max((top for top in tops if top <= 16), default=0)
    if _white_level(low) == 1 and _white_level(max(tops)) == 255:
        raise InputError(
            f"{tops[low]} has values up to {low:g}, but {tops[max(tops)]} up to {max(tops):g}. "
            "Give all images on one scale."
        )


class PixelFormat(BaseModel, frozen=True):
    """The channels, bit depth and range of the training images, to which other images are converted."""

    channels: int
    depth: int
    """8 or 16 bits; 0 for floats and other integers."""
    peak: float
    """The largest magnitude in the training images."""

    @classmethod
    def common_to(cls, named: Iterable[tuple[str, np.ndarray]]) -> Self:
        """The format that all these (height, width, channel) images can be brought to."""
        examples: dict[int, str] = {}
        stored, peaks, tops = set(), dict[int, float](), dict[float, str]()
        for name, image in named:
            examples.setdefault(image.shape[-1] - _has_unused_alpha(image, partial(list, [image])), name)
            stored.add(image.shape[-1])
            peak = float(image.max() if image.dtype.kind == "u" else np.abs(_as_float32(filled(image, name))).max())
            peaks[_depth(image)] = max(peaks.get(_depth(image), 0), peak)
            if peak and not _depth(image):
                tops.setdefault(peak, name)
        if len(examples) > 1 and len(stored) > 1 and set(examples) != {1, 3}:
            (few, first), *_, (many, second) = sorted(examples.items())
            raise InputError(
                f"The images differ in their channels: {first} has {few} and {second} has {many}. "
                "Pick the shared ones with --channels."
            )
        _check_one_scale(tops)
        return cls(channels=max(examples), depth=max(peaks), peak=peaks[max(peaks)])

    def conform(self, image: np.ndarray, name: str) -> np.ndarray:
        """A (height, width, channel) image as float32, in the training images' channels and units."""
        image = filled(image, name)
        return self.conversion(lambda: [image], name)(image)

    def conversion(self, parts: Parts, name: str) -> Callable[[np.ndarray], np.ndarray]:
        """A function that does what `conform` does to any tile of an image that has no missing pixels.

        The conversion is decided from the whole image, so that all tiles get the same one.
        """
        first = next(iter(parts()))
        have = first.shape[-1] - (first.shape[-1] != self.channels and _has_unused_alpha(first, parts))
        if have != self.channels and {have, self.channels} != {1, 3}:
            hint = " Pick some with --channels; an array's opacity is no channel." if have > self.channels else ""
            hint = " Arrays must be (height, width, channel)." if first.shape[0] == self.channels else hint
            raise InputError(f"{name} has {have} channels, but the model takes {self.channels}.{hint}")
        gain = 1.0
        if _depth(first) != self.depth or not self.depth:
            gain = self._gain(first, lambda: (_as_float32(part[..., :have]) for part in parts()), name)

        def convert(part: np.ndarray) -> np.ndarray:
            values = _as_float32(part[..., :have], copy=True)
            if gain != 1:
                values *= gain
            if have == self.channels:
                return values
            if have == 1:
                return values.repeat(3, axis=-1)
            # A matrix product might round a pixel differently once the image is turned.
            red, green, blue = np.split(values * LUMA.ravel(), 3, axis=-1)
            return red + green + blue

        return convert

    def unscaled(self) -> "PixelFormat":
        """The format for images that are in the training units already."""
        return PixelFormat(channels=self.channels, depth=0, peak=math.inf)

    def _gain(self, image: np.ndarray, values: Parts, name: str) -> float:
        depth, top = _depth(image), max(float(part.max()) for part in values())
        if {depth, self.depth} == {8, 16}:
            wide = self.peak if self.depth == 16 else top
            if wide <= 255:
                if depth == 16 and top > 0:
                    warnings.warn(
                        f"{name} is 16-bit but stays under 256, so it is taken as 8-bit values.", stacklevel=2
                    )
                return 1
            if wide > FULL_RANGE or (depth == 16 and not any((part % 257).any() for part in values())):
                return 257 if depth == 8 else 1 / 257
            raise InputError(
                f"{name} is {depth}-bit but the training images are {self.depth}-bit, and with 16-bit values up "
                f"to only {wide:.0f} there is no telling how the two scales relate. Save them all at one depth."
            )
        if self._on_another_scale(image, values, top):
            raise InputError(
                f"{name} has values up to {top:g}, but the training images go up to {self.peak:g}. "
                "Give all images on one scale."
            )
        return 1

    def _on_another_scale(self, image: np.ndarray, values: Parts, top: float) -> bool:
        white = _white_level(self.peak) if not self.depth else 2**self.depth - 1
        if image.dtype.kind == "f" and 0 < top <= 1:
            return bool(white and self.peak > 16 and all(part.min() >= 0 for part in values()))
        if image.dtype.kind in "iu" and not self.depth and self.peak <= 1:
            return top > 16
        return bool(white and top > 16 * white and sum((part - white).sum(dtype=float) for part in values()) > 0)
