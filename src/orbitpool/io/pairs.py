"""Finding each image's mask by name."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from orbitpool.errors import InputError
from orbitpool.io.atomic import PathLike
from orbitpool.io.divisions import split_folder
from orbitpool.io.folders import find_images
from orbitpool.io.masks import MaskStyle
from orbitpool.io.sources import Images

_ROLE = "masks?|labels?|seg|segmentation|gt|annotations?|scribbles?|manual\\d?|1stho|images?|img|raw"
_AFFIX = re.compile(f"(?<=[^/])[_. -]({_ROLE})$|(?:^|(?<=/))({_ROLE})[_. -]?(?=[^/]+$)")


def _key(path: str, root: PathLike) -> str:
    relative = Path(path).relative_to(root).with_suffix("").as_posix()
    return unicodedata.normalize("NFC", relative).casefold().removesuffix(".ome")


def _numbers(key: str) -> str:
    return " ".join(re.findall(r"\d+", _AFFIX.sub("", key)))


def _by_number(keys: list[str], masks: dict[str, str]) -> list[list[str]]:
    """For each image, the masks that have its numbers; none unless those tell all the images apart."""
    found: dict[str, list[str]] = {_numbers(key): [] for key in keys}
    if "" in found or len(found) < len(keys):
        return [[] for _ in keys]
    for path, key in masks.items():
        found.get(_numbers(key), []).append(path)
    return list(found.values())


def pair_masks(images: PathLike, masks: PathLike, *, split: str = "train") -> tuple[list[str], list[str]]:
    """The image files, and the mask of each: its namesake, or one whose name adds a word such as `_mask`.

    Where no name matches at all, as with `21_training` and `21_manual1`, the numbers in the names are used.
    Of folders that hold `train` and `test`, only `split` is read.
    """
    images, masks = split_folder(Path(images), split), split_folder(Path(masks), split)
    image_paths, mask_paths = find_images([images]), find_images([masks])
    if Path(images).is_file() and Path(masks).is_file():
        return image_paths, mask_paths
    if Path(images).is_file() or Path(masks).is_file():
        raise InputError(f"{images} and {masks} must both be folders or both be files.")
    if Path(images).samefile(masks):
        marked = re.compile(r"(^|[_. /-])(masks?|labels?|seg|gt)($|[_. -])")
        mask_paths = [path for path in mask_paths if marked.search(Path(path).stem.lower())]
    resolved = {Path(path).resolve() for path in mask_paths}  # The masks may lie among the images.
    image_paths = [path for path in image_paths if Path(path).resolve() not in resolved]
    if not image_paths:
        raise InputError(f"{images} holds masks but no images.")
    keys = [_key(path, images) for path in image_paths]
    own = set(keys)
    index: dict[tuple[int, str], list[str]] = {}
    for path in mask_paths:
        key = _key(path, masks)
        index.setdefault((0, key), []).append(path)
        if key not in own:  # Another image's own mask is never a match.
            index.setdefault((1, _AFFIX.sub("", key)), []).append(path)
            index.setdefault((2, re.sub("[_. -][a-z]+$", "", key)), []).append(path)

    def by_name(key: str) -> list[str]:
        tries = (0, key), (1, key), (1, _AFFIX.sub("", key)), (2, key)
        return next((index[attempt] for attempt in tries if attempt in index), [])

    matches = [by_name(key) for key in keys]
    if not any(matches):
        matches = _by_number(keys, {path: _key(path, masks) for path in mask_paths})
    for path, found in zip(image_paths, matches, strict=True):
        if len(found) != 1:
            problem = f"has two masks, {found[0]} and {found[1]}" if found else f"has no mask in {masks}"
            raise InputError(f"The image {path} {problem}. Each needs one, with its name or its name and _mask.")
    return image_paths, [found[0] for found in matches]


def mask_source(y: Any) -> Images:
    if y is None:
        raise InputError("A segmenter needs masks.")
    return y if isinstance(y, Images) else Images(y, channel_axis="never", keep=True)


def paired_labels(images: Images, masks: Images, style: MaskStyle) -> Iterator[np.ndarray]:
    """Each mask's (slice, height, width) class numbers, once it is known to fit its image."""
    if len(images) != len(masks):
        raise InputError(f"There are {len(images)} images but {len(masks)} masks.")
    for index in range(len(images)):
        labels, shape = style.labels(masks.picture(index), masks.name(index)), images.picture(index).pixels.shape[:3]
        if labels.shape != shape:
            sizes = [" × ".join(map(str, sides[sides[0] == 1 :])) for sides in (labels.shape, shape)]
            raise InputError(f"The mask {masks.name(index)} is {sizes[0]}, but {images.name(index)} is {sizes[1]}.")
        yield labels
