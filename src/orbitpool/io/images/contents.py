"""Digests of what images are read from, by which earlier work on them is recognised."""

import os
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from orbitpool.io.digests import digest_of, digest_of_files
from orbitpool.io.images.in_memory import as_array
from orbitpool.io.images.reading import files_of
from orbitpool.io.images.sources import Images


def content_digests(images: Images) -> Callable[[int], str]:
    """The function from an image's index to a digest of its files' bytes, or of its array. Its name has no part."""

    @lru_cache(maxsize=1)  # The slices of a stack share one file.
    def of_item(number: int) -> str:
        item = images.items[number]
        if isinstance(item, str | os.PathLike):
            return digest_of_files(files_of(item))
        palette = item.getpalette() if hasattr(item, "getpalette") else None
        pixels = as_array(item)
        return digest_of(palette, {"pixels": np.asarray(pixels), "missing": np.asarray(np.ma.getmask(pixels))})

    def of_image(index: int) -> str:
        number, plane = images.place(index)
        return of_item(number) if plane is None else f"{of_item(number)}[{plane}]"

    return of_image
