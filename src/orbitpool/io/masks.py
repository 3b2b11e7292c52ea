"""Masks as people have them, to class numbers and back."""

import warnings
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel, Field

from orbitpool.errors import InputError
from orbitpool.io.mask_checks import MAX_CLASSES, check_are_classes, distinct
from orbitpool.io.palettes import is_inverted_ramp, is_white_on_black, renumbered, shared_palette
from orbitpool.io.picture import Picture
from orbitpool.io.sources import Images

UNLABELLED = 255
_PACK = np.array([2**16, 2**8, 1])
Value = float | Sequence[int]


def _values(picture: Picture, name: str, *, indices: bool) -> tuple[np.ndarray, bool]:
    """(slice, height, width) of numbers, and whether they are packed colours."""
    pixels = picture.pixels if indices or is_inverted_ramp(picture.palette) else picture.colours()
    if picture.alpha:
        # An alpha of zeros over a drawing is unused; over one colour, it is an empty mask.
        unused = not pixels[..., -1].any() and (pixels != pixels[0, 0, 0]).any()
        clear, black = pixels[..., -1] == 0, (pixels[..., -1] > 127) & ~pixels[..., :-1].any(-1)
        if black.any() and clear.mean() > 0.5:
            raise InputError(f"The mask {name} has black on a transparent ground, and both mean 0. Use another colour.")
        pixels = pixels[..., :-1] * (unused | (pixels[..., -1:] > 0))
    elif pixels.shape[-1] == 4 and (pixels[..., 3] == 255).all():
        pixels = pixels[..., :3]
    if pixels.shape[-1] == 1 or (pixels.shape[-1] == 3 and (pixels == pixels[..., :1]).all()):
        return pixels[..., 0], False
    if pixels.shape[-1] != 3 or pixels.max() > 255:
        raise InputError(
            f"The mask {name} has {pixels.shape[-1]} channels; it needs one value or 8-bit colour a pixel."
        )
    return pixels.astype(np.int32) @ _PACK.astype(np.int32), True


def _unpacked(values: np.ndarray) -> np.ndarray:
    """(..., RGB)"""
    return values[..., None] // _PACK % 256


def _brightness(values: np.ndarray, packed: bool) -> np.ndarray:
    return _unpacked(values).max(-1) if packed else values


def _is_binary(found: np.ndarray) -> bool:
    """Whether distinct values are black and the white of some depth, or one of those."""
    return found[found != 0].tolist() in ([], [1], [255], [65535])


def _skipped(unlabelled: Value, palette: np.ndarray | None, packed: bool) -> float:
    """The number that stands for `unlabelled` in masks of this kind."""
    given = np.ravel(unlabelled)
    if len(given) not in (1, 3):
        raise InputError(f"The unlabelled value must be one number, or red, green and blue; not {unlabelled}.")
    if packed:
        return float(np.broadcast_to(given, 3) @ _PACK)
    if len(given) == 3 and palette is not None:
        return float(next(iter(np.flatnonzero((palette == given).all(1))), -1))
    return float(given[0] if (given == given[0]).all() else -1)


class MaskStyle(BaseModel, frozen=True):
    """How the training masks spell their classes. Predictions are spelt the same way."""

    values: list[float] = Field(min_length=2, max_length=MAX_CLASSES)
    dtype: str
    colour: bool = False
    palette: list[tuple[int, int, int]] | None = None
    threshold: float | None = None
    unlabelled: float | None = None

    @classmethod
    def learn(
        cls, masks: Images, threshold: float | None, unlabelled: Value | None, classes: int | None = None
    ) -> Self:
        names, pictures = [masks.name(k) for k in range(len(masks))], [masks.picture(k) for k in range(len(masks))]
        palette = shared_palette(pictures) if threshold in (None, 1) else None  # A higher one is of brightness.
        if palette is not None and unlabelled is None and is_white_on_black(pictures, palette):
            palette = None
        read = [
            _values(picture, name, indices=palette is not None) for picture, name in zip(pictures, names, strict=True)
        ]
        colour = threshold is None and any(packed for _, packed in read)
        arrays = [values * _PACK.sum() if colour and not packed else values for values, packed in read]
        skip = None if unlabelled is None else _skipped(unlabelled, palette, any(packed for _, packed in read))
        each = [distinct(values) for values in arrays]
        found, dtype = np.unique(np.concatenate(each)), np.result_type(*(values.dtype for values in arrays))
        if not np.isfinite(found).all():
            raise InputError(
                f"The mask {next(n for n, v in zip(names, each, strict=True) if not np.isfinite(v).all())} holds NaN."
            )
        if skip is not None and skip not in found:
            warnings.warn(f"No mask has the unlabelled value {unlabelled}, so every pixel is used.", stacklevel=2)
        listed = None if palette is None else palette[: int(found.max()) + 1].tolist()
        if threshold is not None:
            levels = np.concatenate([_brightness(v, packed) for v, (_, packed) in zip(each, read, strict=True)])
            low, high = levels.min(), levels.max()
            if not low < threshold <= high:
                raise InputError(f"The masks run from {low} to {high}: the threshold {threshold:g} leaves one class.")
            return cls(values=[0, 255], dtype="|u1", palette=listed, threshold=threshold, unlabelled=skip)
        found = found[found != skip]
        if classes != len(found) or len(found) > MAX_CLASSES:
            check_are_classes(names, arrays, each, len(found), strokes=skip is not None)
        if classes not in (None, len(found)):
            raise InputError(f"The masks hold {len(found)} classes, not {classes}.")
        if len(found) > 2 and found[0] == 0 and all(_is_binary(values[values != skip]) for values in each):
            return cls(values=[0, 255], dtype="|u1", threshold=1, unlabelled=skip)  # Such as 0/1 beside 0/255.
        if len(found) < 2:
            raise InputError(f"The masks hold only the value {found.tolist()}; training needs at least two classes.")
        return cls(
            values=found.tolist(), dtype="|u1" if colour else dtype.str, colour=colour, palette=listed, unlabelled=skip
        )

    @property
    def classes(self) -> np.ndarray:
        """Each class's value; for colour masks, (class, RGB)."""
        values = np.array(self.values)
        return (_unpacked(values) if self.colour else values).astype(self.dtype)

    def labels(self, picture: Picture, name: str) -> np.ndarray:
        """(slice, height, width) class numbers, with UNLABELLED for pixels to leave out."""
        values, packed = _values(renumbered(picture, self.palette), name, indices=self.palette is not None)
        if self.threshold is not None:
            labels = (_brightness(values, packed) >= self.threshold).astype(np.uint8)
        else:
            values = values * _PACK.sum() if self.colour and not packed else values
            known = np.array(self.values)
            if self.unlabelled is None and _is_binary(known) and _is_binary(distinct(values)):
                return (values > 0).astype(np.uint8)
            labels = np.searchsorted(known, values).clip(max=len(known) - 1).astype(np.uint8)
            if (unknown := (known[labels] != values) & (values != self.unlabelled)).any():
                odd = tuple(_unpacked(values[unknown][0]).tolist()) if packed else values[unknown][0]
                raise InputError(f"The mask {name} has the value {odd}, which the training masks don't.")
        return labels if self.unlabelled is None else np.where(values == self.unlabelled, np.uint8(UNLABELLED), labels)
