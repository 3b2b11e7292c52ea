"""When the indices of palette masks can be taken for their classes."""

from typing import Any

import numpy as np

from orbitpool.io.images.picture import Picture
from orbitpool.io.masks.checks import distinct


def shared_palette(pictures: list[Picture]) -> Any:
    """The palette, if all masks have one and agree on it. Programs that shrink PNGs renumber it file by file."""
    if any(picture.palette is None for picture in pictures):
        return None
    shared = np.array(pictures[0].palette)
    seen = np.zeros(len(shared), bool)
    for picture in pictures:
        used = distinct(picture.pixels.astype(np.uint16))
        colours = picture.palette[used]  # type: ignore[index]
        if used.max() >= len(shared) or (seen[used] & (shared[used] != colours).any(1)).any():
            return None
        shared[used], seen[used] = colours, True
    return shared


def is_inverted_ramp(palette: np.ndarray | None) -> bool:
    """Whether the palette runs from white to black, which is how ImageJ displays its masks."""
    return palette is not None and np.array_equal(palette.T, [range(255, -1, -1)] * 3)


def is_white_on_black(pictures: list[Picture], palette: np.ndarray) -> bool:
    """Whether grey masks were given a palette that happens to list a bright foreground before the background."""
    counts = sum(np.bincount(picture.pixels.ravel(), minlength=len(palette)) for picture in pictures)
    used = palette[np.flatnonzero(counts)]
    grey = (used == used[:, :1]).all() and not is_inverted_ramp(palette)
    return bool(grey and used[0, 0] > palette[np.argmax(counts), 0])


def renumbered(picture: Picture, palette: list[tuple[int, int, int]] | None) -> Picture:
    """The picture as indices into `palette`, if it has the same colours in another order."""
    if palette is None or picture.palette is None:
        return picture
    numbers = np.arange(len(picture.palette))
    for index in distinct(picture.pixels.astype(np.uint16)):
        colour = tuple(picture.palette[index].tolist())
        if palette[index : index + 1] != [colour] and colour in palette:
            numbers[index] = palette.index(colour)
    return Picture(numbers[picture.pixels.astype(int)])
