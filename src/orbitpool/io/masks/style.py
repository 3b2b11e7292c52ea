"""Converting between the values in users' masks and class numbers."""

import warnings
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, Field

from orbitpool.errors import InputError
from orbitpool.io.images.picture import Picture
from orbitpool.io.images.sources import Images
from orbitpool.io.masks.checks import MAX_CLASSES, check_are_classes, distinct
from orbitpool.io.masks.declared_labels import DeclaredLabels
from orbitpool.io.masks.drawn_classes import class_names, drawn_classes
from orbitpool.io.masks.one_hot import OneHot
from orbitpool.io.masks.palettes import is_white_on_black, renumbered, shared_palette
from orbitpool.io.masks.values import PACK, Value, brightness, is_binary, pixel_values, stored_value, unpacked

UNLABELLED = 255  # The class number of pixels that have no label.


def _no_data_value(pictures: list[Picture], arrays: list[np.ndarray], found: np.ndarray) -> float | None:
    """The value that GeoTIFF masks declare for unlabelled pixels, if two classes remain without it.

    Zero doesn't count: GIS programs declare it so that a mask's background is drawn transparent.
    """
    pairs = zip(pictures, arrays, strict=True)
    declared = {
        value for mask, array in pairs if mask.missing is not None for value in distinct(array[mask.missing[..., 0]])
    }
    return float(min(declared)) if len(declared) == 1 and min(declared) != 0 and len(found) > 2 else None


class MaskStyle(BaseModel, frozen=True):
    """How the training masks encode their classes. Predictions are written in the same way."""

    values: list[float] = Field(min_length=2, max_length=MAX_CLASSES)
    dtype: str
    colour: bool = False
    palette: list[tuple[int, int, int]] | None = None
    threshold: float | None = None
    unlabelled: float | None = None
    one_hot: OneHot | None = None
    """Set for one-hot masks, whose classes are written as numbers."""
    instances: bool = False
    """Whether the threshold joins numbered objects into one class."""
    names: list[str] | None = None
    """Each class's name, where the masks were drawn as outlines."""

    @classmethod
    def _of_drawings(cls, names: list[str], pictures: list[Picture], unlabelled: Value | None) -> Self:
        if other := next((n for n, p in zip(names, pictures, strict=True) if p.object_classes is None), None):
            raise InputError(f"The mask {other} is an image, and others are outlines. Use one kind.")
        if np.any(unlabelled):
            raise InputError("With outlines, the unlabelled value can only be 0, for all that isn't drawn.")
        found, skip = class_names(pictures, only_drawn=unlabelled is not None), None if unlabelled is None else 0
        if not 2 <= len(found) <= MAX_CLASSES:
            raise InputError(f"The outlines give the classes {found[:9]}; training needs from 2 to {MAX_CLASSES}.")
        values = [0.0, 255.0] if len(found) == 2 and skip is None else np.arange(len(found)) + (skip is not None)
        return cls(values=list(values), dtype="|u1", unlabelled=skip, names=found)

    @classmethod
    def learn(
        cls,
        masks: Images,
        threshold: float | None,
        unlabelled: Value | None,
        classes: int | None = None,
        *,
        declared: DeclaredLabels | None = None,
    ) -> Self:
        """Infer the encoding from the training masks, and refuse masks whose values aren't classes."""
        names, pictures = [masks.name(k) for k in range(len(masks))], [masks.picture(k) for k in range(len(masks))]
        if any(picture.object_classes is not None for picture in pictures):
            return cls._of_drawings(names, pictures, unlabelled)
        if (one_hot := OneHot.common_to(pictures)) is not None:
            pictures = [one_hot.numbered(picture, name) for picture, name in zip(pictures, names, strict=True)]
        # A higher threshold applies to brightness, not to indices.
        palette = shared_palette(pictures) if threshold in (None, 1) else None
        if palette is not None and unlabelled is None and is_white_on_black(pictures, palette):
            palette = None
        read = [
            pixel_values(picture, name, indices=palette is not None)
            for picture, name in zip(pictures, names, strict=True)
        ]
        colour = threshold is None and any(packed for _, packed in read)
        arrays = [values * PACK.sum() if colour and not packed else values for values, packed in read]
        skip: float | None = None if declared is None else declared.ignored
        if unlabelled is not None:
            skip = stored_value(unlabelled, "unlabelled", palette, any(packed for _, packed in read))
        each = [distinct(values) for values in arrays]
        found, dtype = np.unique(np.concatenate(each)), np.result_type(*(values.dtype for values in arrays))
        if skip is None and not colour:
            skip = _no_data_value(pictures, arrays, found)
        if not np.isfinite(found).all():
            raise InputError(
                f"The mask {next(n for n, v in zip(names, each, strict=True) if not np.isfinite(v).all())} holds NaN."
            )
        if unlabelled is not None and skip not in found:
            warnings.warn(f"No mask has the unlabelled value {unlabelled}, so every pixel is used.", stacklevel=2)
        listed = None if palette is None else palette[: int(found.max()) + 1].tolist()
        if threshold is not None:
            levels = np.concatenate([brightness(v, packed) for v, (_, packed) in zip(each, read, strict=True)])
            low, high = levels.min(), levels.max()
            if not low < threshold <= high:
                raise InputError(f"The masks run from {low} to {high}: the threshold {threshold:g} leaves one class.")
            instances = threshold == 1 and any(len(values[values != skip]) > 2 for values in each)
            return cls(
                values=[0, 255],
                dtype="|u1",
                palette=listed,
                threshold=threshold,
                unlabelled=skip,
                one_hot=one_hot,
                instances=instances,
            )
        found = found[found != skip]
        confirmed = classes == len(found) or one_hot is not None or declared is not None
        if not confirmed or len(found) > MAX_CLASSES:
            check_are_classes(names, arrays, each, len(found), strokes=skip is not None)
        if classes not in (None, len(found)):
            raise InputError(f"The masks hold {len(found)} classes, not {classes}.")
        if len(found) > 2 and found[0] == 0 and all(is_binary(values[values != skip]) for values in each):
            return cls(values=[0, 255], dtype="|u1", threshold=1, unlabelled=skip)  # Such as 0/1 beside 0/255.
        if len(found) < 2:
            raise InputError(f"The masks hold only the value {found.tolist()}; training needs at least two classes.")
        return cls(
            values=found.tolist(),
            dtype="|u1" if colour else dtype.str,
            colour=colour,
            palette=listed,
            unlabelled=skip,
            one_hot=one_hot,
        )

    @property
    def classes(self) -> np.ndarray:
        """Each class's value; for colour masks, (class, RGB)."""
        values = np.array(self.values)
        return (unpacked(values) if self.colour else values).astype(self.dtype)

    @property
    def titles(self) -> list[Any]:
        """What each class is called in tables: its name, or else its value."""
        return self.names or self.classes.tolist()

    def background_class(self, value: Value | str) -> int | None:
        """The class that a mask value or (red, green, blue) belongs to; None for "none"."""
        if isinstance(value, str) and value == "none":
            return None
        palette = None if self.palette is None else np.array(self.palette)
        number = stored_value(value, "background", palette, self.colour)
        if self.threshold is not None:
            return int((np.max(value) if palette is None else number) >= self.threshold)
        if is_binary(np.array(self.values)) and is_binary(np.array([number])):  # White is white at any depth.
            return int(number > 0)
        if number not in self.values:
            raise InputError(f"The background {value} is none of the masks' classes, {self.classes.tolist()}.")
        return self.values.index(number)

    def labels(self, picture: Picture, name: str) -> np.ndarray:
        """(slice, height, width) class numbers, with UNLABELLED for pixels to leave out."""
        if picture.object_classes is not None:
            if self.names is None and len(self.values) > 2:
                raise InputError(f"{name} holds outlines, but the model's classes have no names to match theirs with.")
            return drawn_classes(picture, name, self.names, UNLABELLED * (self.unlabelled == 0), UNLABELLED)
        if self.one_hot is not None:
            picture = self.one_hot.numbered(picture, name)
        values, packed = pixel_values(renumbered(picture, self.palette), name, indices=self.palette is not None)
        if self.threshold is not None:
            labels = (brightness(values, packed) >= self.threshold).astype(np.uint8)
        else:
            values = values * PACK.sum() if self.colour and not packed else values
            known = np.array(self.values)
            if self.unlabelled is None and is_binary(known) and is_binary(distinct(values)):
                return (values > 0).astype(np.uint8)
            labels = np.searchsorted(known, values).clip(max=len(known) - 1).astype(np.uint8)
            if (unknown := (known[labels] != values) & (values != self.unlabelled)).any():
                odd = tuple(unpacked(values[unknown][0]).tolist()) if packed else values[unknown][0]
                raise InputError(f"The mask {name} has the value {odd}, which the training masks don't.")
        return labels if self.unlabelled is None else np.where(values == self.unlabelled, np.uint8(UNLABELLED), labels)
