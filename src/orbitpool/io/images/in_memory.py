"""Images that a program already holds: arrays, tensors, Pillow images and torch data sets."""

import os
import sys
import warnings
from typing import Any

import numpy as np
from PIL import Image

from orbitpool.errors import InputError
from orbitpool.io.images.axes import MOST_CHANNELS
from orbitpool.io.images.picture import Picture
from orbitpool.io.images.pillow import from_pillow
from orbitpool.io.images.reading import is_image_name


def _is_from_torch(given: object, module: str, name: str) -> bool:
    """Like `isinstance`, but it doesn't import torch for a program that hasn't."""
    return isinstance(given, getattr(sys.modules.get(module), name, ()))


def as_array(given: Any) -> np.ndarray:
    """A tensor or the like as a numpy array. A masked array keeps its mask."""
    if _is_from_torch(given, "torch", "Tensor"):
        return (given.float() if given.dtype == sys.modules["torch"].bfloat16 else given).numpy(force=True)
    return given if isinstance(given, np.ma.MaskedArray) else np.asarray(given)


def _without_label(item: Any) -> Any:
    """The image of an (image, label) pair. Anything else is given back as it is."""
    if isinstance(item, tuple | list) and len(item) == 2:
        image = item[0]
        is_image = isinstance(image, str | os.PathLike | Image.Image) or getattr(image, "ndim", 0) >= 2
        # Two rows of one array are not a pair.
        if is_image and (isinstance(item, tuple) or getattr(item[1], "ndim", 0) < 2):
            return _channels_last(image)  # Such pairs are a Dataset's samples, as scikit-learn's splitters list them.
    return item


def _dataset_items(dataset: Any, indices: list[int] | None = None) -> list[Any]:
    """The images of a torch Dataset. An ImageFolder gives its paths, since its loader clips 16-bit images."""
    if _is_from_torch(dataset, "torch.utils.data", "Subset"):
        own = [int(index) for index in dataset.indices]
        return _dataset_items(dataset.dataset, own if indices is None else [own[index] for index in indices])
    if _is_from_torch(dataset, "torch.utils.data", "ConcatDataset"):
        items = [item for part in dataset.datasets for item in _dataset_items(part)]
        return items if indices is None else [items[index] for index in indices]
    if _is_from_torch(dataset, "torch.utils.data", "IterableDataset"):
        samples = iter(dataset)
    else:
        indices = list(range(len(dataset))) if indices is None else indices
        if _is_from_torch(dataset, "torchvision.datasets", "DatasetFolder"):
            paths = [dataset.samples[index][0] for index in indices]
            if all(is_image_name(os.fspath(path)) for path in paths):
                if dataset.transform is not None:
                    warnings.warn("The ImageFolder's files are read as they are, without its transform.", stacklevel=2)
                return paths
        samples = (dataset[index] for index in indices)
    return [_channels_last(sample[0] if isinstance(sample, tuple) else _without_label(sample)) for sample in samples]


def _channels_last(image: Any) -> Any:
    """Move a tensor's channels last. A Dataset's are taken to be first, unless the shape clearly says otherwise."""
    if _is_from_torch(image, "torch", "Tensor") and image.ndim == 3 and image.shape[0] <= image.shape[2]:
        return image.permute(1, 2, 0)
    return image


def items_of(given: Any) -> np.ndarray | list[Any]:
    """One item for each image: a path, an array or a Pillow image."""
    if _is_from_torch(given, "torch.utils.data", "Dataset"):
        return _dataset_items(given)
    if not hasattr(given, "__array__"):
        return [_without_label(item) for item in given]
    items = as_array(given)
    one_in_colour = items.ndim == 3 and items.shape[2] <= 4 and min(items.shape[:2]) > MOST_CHANNELS
    if items.dtype.kind not in "OU" and (items.ndim not in (3, 4) or one_in_colour):
        raise InputError(
            f"Expected an array of (image, height, width[, channel]), not {items.shape}. "
            "Put a single image in a list; for flat rows, set image_shape."
        )
    return items


def _looks_channels_first(first: int, middle: int, last: int) -> bool:
    """Whether a shape is more likely a few planes than a thin strip with many channels."""
    return first <= MOST_CHANNELS and max(first, 4) < min(middle, last)


def from_memory(item: Any, number: int, channel_axis: int | str | None) -> Picture:
    """An image in memory as a `Picture`. Arrays are channels-last; `channel_axis` settles those that look otherwise."""
    if isinstance(item, Image.Image):
        return from_pillow(item)
    try:
        array = as_array(item)
    except (ValueError, TypeError) as error:
        raise InputError(f"Image {number} must be an array, a Pillow image or a path ({error}).") from error
    if array.ndim not in (2, 3) or not array.size or array.dtype.kind not in "biuf":
        raise InputError(
            f"Image {number} must be numbers of (height, width[, channel]), not {array.dtype} {array.shape}."
        )
    if array.ndim == 3 and _looks_channels_first(*array.shape) and channel_axis not in (2, -1):
        if channel_axis not in (0, -3):
            raise InputError(
                f"Image {number} is {array.shape}, which looks channels-first. Move its channels last, "
                "or set channel_axis to 0 if they are first and to -1 if they are last."
            )
        array = np.moveaxis(array, 0, -1)
    missing = np.atleast_3d(np.ma.getmaskarray(array))[None] if np.ma.is_masked(array) else None
    return Picture(np.atleast_3d(np.asarray(array))[None], missing=missing)
