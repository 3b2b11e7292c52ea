"""Masks as people have them, to class numbers and back."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, Field
from scipy import ndimage

from orbitpool.errors import InputError
from orbitpool.io.picture import Picture
from orbitpool.io.sources import Images

UNLABELLED = 255
MAX_CLASSES = 64
_PACK = np.array([2**16, 2**8, 1])
Value = float | Sequence[int]


def _values(picture: Picture, name: str, *, indices: bool) -> tuple[np.ndarray, bool]:
    """(slice, height, width) of numbers, and whether they are packed colours."""
    pixels = picture.pixels if indices else picture.colours()
    if picture.alpha:
        pixels = pixels[..., :-1] * (pixels[..., -1:] > 0) if pixels[..., -1].any() else pixels[..., :-1]
    elif pixels.shape[-1] == 4 and (pixels[..., 3] == 255).all():
        pixels = pixels[..., :3]
    if pixels.shape[-1] == 1 or (pixels.shape[-1] == 3 and (pixels == pixels[..., :1]).all()):
        return pixels[..., 0], False
    if pixels.shape[-1] != 3 or pixels.max() > 255:
        raise InputError(
            f"The mask {name} has {pixels.shape[-1]} channels; it needs one value or 8-bit colour a pixel."
        )
    return pixels.astype(np.int32) @ _PACK.astype(np.int32), True


def _distinct(values: np.ndarray) -> np.ndarray:
    small = values.dtype in (np.uint8, np.uint16)
    return np.flatnonzero(np.bincount(values.ravel())).astype(values.dtype) if small else np.unique(values)


def _one_blob_each(values: np.ndarray) -> bool:
    blobs = [ndimage.label(values[0] == value, np.ones((3, 3)))[1] for value in _distinct(values[0])[1:13]]
    return sum(count == 1 for count in blobs) >= 0.8 * len(blobs)


def _speckled(values: np.ndarray) -> bool:
    """Whether most values occur in scattered pixels, as around a blurred edge, and not in areas."""
    _, numbers = np.unique(values, return_inverse=True)
    corner = numbers[:-1, :-1]
    solid = (corner == numbers[1:, :-1]) & (corner == numbers[:-1, 1:])
    shares = np.bincount(corner.ravel(), solid.ravel()) / np.bincount(corner.ravel()).clip(min=1)
    return len(shares) > 0 and bool(np.median(shares) < 0.1)


def _check_count(names: list[str], masks: list[np.ndarray], each: list[np.ndarray], total: int) -> None:
    worst = max(range(len(each)), key=lambda index: len(each[index]))
    name, found = names[worst], each[worst]
    lossy = len(found) > 4 and _speckled(masks[worst][0])
    varied = len({len(values) for values in each}) > 1 or len(found) > 16
    numbered = (
        len(found) > 6 and varied and _one_blob_each(masks[worst]) and all(v[-1] - v[0] < 2 * len(v) for v in each)
    )
    if not lossy and (numbered or (total > MAX_CLASSES and _one_blob_each(masks[worst]))):
        raise InputError(
            f"The mask {name} has {len(found)} values, one an object: these are instance labels. "
            "Use --threshold 1 to make every object foreground."
        )
    if lossy or total > MAX_CLASSES:
        raise InputError(
            f"The mask {name} has {len(found)} values, as after JPEG compression or smooth resizing (the limit is "
            f"{MAX_CLASSES} classes). For two classes use --threshold 128; otherwise save the masks as PNG."
        )


class MaskStyle(BaseModel, frozen=True):
    """How the training masks spell their classes. Predictions are spelt the same way."""

    values: list[float] = Field(min_length=2, max_length=MAX_CLASSES)
    dtype: str
    colour: bool = False
    palette: list[tuple[int, int, int]] | None = None
    threshold: float | None = None
    unlabelled: float | None = None

    @classmethod
    def learn(cls, masks: Images, threshold: float | None, unlabelled: Value | None) -> Self:
        names, pictures = [masks.name(k) for k in range(len(masks))], [masks.picture(k) for k in range(len(masks))]
        palette = _shared_palette(pictures)
        read = [
            _values(picture, name, indices=palette is not None) for picture, name in zip(pictures, names, strict=True)
        ]
        colour = threshold is None and any(packed for _, packed in read)
        arrays = [values * _PACK.sum() if colour and not packed else values for values, packed in read]
        skip = (
            None
            if unlabelled is None
            else float(np.broadcast_to(unlabelled, 3) @ _PACK if colour else np.ravel(unlabelled)[0])
        )
        each = [_distinct(values) for values in arrays]
        found, dtype = np.unique(np.concatenate(each)), np.result_type(*(values.dtype for values in arrays))
        if not np.isfinite(found).all():
            raise InputError(
                f"The mask {next(n for n, v in zip(names, each, strict=True) if not np.isfinite(v).all())} holds NaN."
            )
        if threshold is not None:
            if not found[0] < threshold <= found[-1]:
                raise InputError(
                    f"The masks run from {found[0]} to {found[-1]}: the threshold {threshold:g} leaves one class."
                )
            return cls(values=[0, 255], dtype="|u1", threshold=threshold, unlabelled=skip)
        _check_count(names, arrays, each, len(found))
        found = found[found != skip]
        if found.tolist() == [0, 1, 255] and not any({1, 255} <= set(values.tolist()) for values in each):
            return cls(values=[0, 255], dtype="|u1", threshold=1, unlabelled=skip)  # 0/1 masks beside 0/255 ones.
        if len(found) < 2:
            raise InputError(f"The masks hold only the value {found.tolist()}; training needs at least two classes.")
        listed = None if palette is None else palette[: int(found.max()) + 1].tolist()
        return cls(
            values=found.tolist(), dtype="|u1" if colour else dtype.str, colour=colour, palette=listed, unlabelled=skip
        )

    @property
    def classes(self) -> np.ndarray:
        """Each class's value; for colour masks, (class, RGB)."""
        values = np.array(self.values)
        return (values[:, None] // _PACK % 256 if self.colour else values).astype(self.dtype)

    def labels(self, picture: Picture, name: str) -> np.ndarray:
        """(slice, height, width) class numbers, with UNLABELLED for pixels to leave out."""
        values, packed = _values(picture, name, indices=self.palette is not None)
        if self.threshold is not None:
            bright = np.max(values[..., None] // _PACK % 256, axis=-1) if packed else values
            labels = (bright >= self.threshold).astype(np.uint8)
        else:
            values = values * _PACK.sum() if self.colour and not packed else values
            known = np.array(self.values)
            if (
                known.tolist() in ([0, 1], [0, 255])
                and _distinct(values).tolist() in ([0, 1], [0, 255])
                and self.unlabelled is None
            ):
                return (values > 0).astype(np.uint8)
            labels = np.searchsorted(known, values).clip(max=len(known) - 1).astype(np.uint8)
            if (unknown := (known[labels] != values) & (values != self.unlabelled)).any():
                raise InputError(f"The mask {name} has the value {values[unknown][0]}, which the training masks don't.")
        return labels if self.unlabelled is None else np.where(values == self.unlabelled, np.uint8(UNLABELLED), labels)


def _shared_palette(pictures: list[Picture]) -> Any:
    """The palette, if all masks have one and agree on it. Programs that shrink PNGs renumber it file by file."""
    if any(picture.palette is None for picture in pictures):
        return None
    shared = np.array(pictures[0].palette)
    seen = np.zeros(len(shared), bool)
    for picture in pictures:
        used = _distinct(picture.pixels.astype(np.uint16))
        colours = picture.palette[used]  # type: ignore[index]
        if used.max() >= len(shared) or (seen[used] & (shared[used] != colours).any(1)).any():
            return None
        shared[used], seen[used] = colours, True
    return shared
