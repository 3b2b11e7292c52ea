"""One meaning for pixel values across a data set: the channels, depth and spread that a model expects."""

import math
import warnings
from collections.abc import Iterable
from typing import Self

import numpy as np
from pydantic import BaseModel

from orbitpool.errors import InputError

FULL_RANGE = 2**14  # 16-bit values above this don't come from a 10, 12 or 14-bit camera.
NO_DATA = np.float32(1e38)  # Geographic software marks missing pixels with the largest float32.
LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)


def _depth(image: np.ndarray) -> int:
    """8 or 16 bits; 0 for floats and other integers, which have no agreed white."""
    return {"b1": 8, "u1": 8, "u2": 16}.get(image.dtype.str[1:], 0)


def _has_opaque_alpha(image: np.ndarray) -> bool:
    return image.shape[-1] in (2, 4) and _depth(image) > 0 and image[..., -1].min() == 2 ** _depth(image) - 1


def _numbers(image: np.ndarray, name: str) -> np.ndarray:
    """A float32 copy, with NaN, infinity and missing pixels replaced by the channel's median."""
    values = np.where(image, np.float32(255), np.float32(0)) if image.dtype == bool else image.astype(np.float32)
    if image.dtype.kind == "f" and not (finite := np.abs(values) < NO_DATA).all():
        if not finite.any(axis=(0, 1)).all():
            raise InputError(f"{name} has a channel with nothing but NaN or infinity.")
        values = np.where(finite, values, np.nanmedian(np.where(finite, values, np.nan), axis=(0, 1)))
    return values


def _white(peak: float) -> int | None:
    """1 or 255 if images with this peak just about fill that scale. Measured values, such as fluxes, have none."""
    return next((white for white in (1, 255) if 0.8 * white < peak <= white), None)


def _check_one_scale(tops: dict[float, str]) -> None:
    """Refuse images of 0-1 beside images of 0-255. `tops` has an image's name for each peak."""
    low = max((top for top in tops if top <= 16), default=0)
    if _white(low) == 1 and _white(max(tops)) == 255:
        raise InputError(
            f"{tops[low]} has values up to {low:g}, but {tops[max(tops)]} up to {max(tops):g}. "
            "Give all images on one scale."
        )


class PixelFormat(BaseModel, frozen=True):
    channels: int
    depth: int
    peak: float
    """The largest magnitude in the training images."""

    @classmethod
    def common_to(cls, named: Iterable[tuple[str, np.ndarray]]) -> Self:
        """The format that all these (height, width, channel) images can be brought to."""
        examples: dict[int, str] = {}
        stored, peaks, tops = set(), dict[int, float](), dict[float, str]()
        for name, image in named:
            examples.setdefault(image.shape[-1] - _has_opaque_alpha(image), name)
            stored.add(image.shape[-1])
            peak = float(image.max() if image.dtype.kind == "u" else np.abs(_numbers(image, name)).max())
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
        """(height, width, channel) as float32 in the training images' channels and units."""
        if image.shape[-1] != self.channels and _has_opaque_alpha(image):
            image = image[..., :-1]
        values, have = _numbers(image, name), image.shape[-1]
        if _depth(image) != self.depth or not self.depth:
            values *= self._gain(image, values, name)
        if have == self.channels:
            return values
        if {have, self.channels} == {1, 3}:
            return values @ LUMA if have == 3 else values.repeat(3, axis=-1)
        hint = " Pick some with --channels; an array's opacity is no channel." if have > self.channels else ""
        hint = " Arrays must be (height, width, channel)." if image.shape[0] == self.channels else hint
        raise InputError(f"{name} has {have} channels, but the model takes {self.channels}.{hint}")

    def conform_tile(self, tile: np.ndarray, name: str, mean: list[float]) -> np.ndarray:
        """The same for part of an image, with nothing decided from that part's own values."""
        if _depth(tile) and self.depth not in (0, _depth(tile)):
            raise InputError(f"{name} is {_depth(tile)}-bit but the training images are {self.depth}-bit. Convert it.")
        if tile.dtype.kind == "f":
            tile = np.where(np.abs(tile) < NO_DATA, tile, mean if len(mean) == tile.shape[-1] else np.mean(mean))
        return self.unscaled().conform(tile, name)

    def unscaled(self) -> "PixelFormat":
        """The format for images that are in the training units already."""
        return PixelFormat(channels=self.channels, depth=0, peak=math.inf)

    def _gain(self, image: np.ndarray, values: np.ndarray, name: str) -> float:
        depth, top = _depth(image), float(values.max())
        if {depth, self.depth} == {8, 16}:
            wide = self.peak if self.depth == 16 else top
            if wide <= 255:
                if depth == 16 and top > 0:
                    warnings.warn(
                        f"{name} is 16-bit but stays under 256, so it is taken as 8-bit values.", stacklevel=2
                    )
                return 1
            if wide > FULL_RANGE or (depth == 16 and not (image % 257).any()):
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

    def _on_another_scale(self, image: np.ndarray, values: np.ndarray, top: float) -> bool:
        white = _white(self.peak) if not self.depth else 2**self.depth - 1
        if image.dtype.kind == "f" and 0 < top <= 1:
            return bool(white and self.peak > 16 and values.min() >= 0)
        if image.dtype.kind in "iu" and not self.depth and self.peak <= 1:
            return top > 16
        return bool(white and top > 16 * white and values.mean() > white)
