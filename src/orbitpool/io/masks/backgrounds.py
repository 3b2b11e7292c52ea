"""Which class is the background: the one that scores leave out, and that objects are counted against.

By convention it is 0, or black. Another class takes its place only if it plainly surrounds the rest, as white does
around black objects. Area alone doesn't tell, since cells can cover most of an image.
"""

import numpy as np
from scipy import ndimage

from orbitpool.io.masks.checks import class_counts, evenly_spaced
from orbitpool.io.masks.style import MaskStyle

EXAMINED_PLANES = 48  # The shapes of regions are judged on at most this many planes.
# A class with this share is the background: predicting it everywhere would already score a Dice of 0.95.
NEARLY_ALL = 0.9
MOST = 0.8  # Just above the 78% that the cells of ISBI 2012 cover.


def conventional_background(style: MaskStyle) -> int | None:
    """The class that convention makes the background, if any.

    That is 0 or black; or the lowest value if the masks have unlabelled pixels; or else white among colours.
    """
    if style.values[0] == 0 or style.unlabelled is not None:
        return 0
    return len(style.values) - 1 if style.colour and (style.classes[-1] == 255).all() else None


def _shares(arrays: list[np.ndarray], classes: int) -> np.ndarray:
    counts = class_counts(arrays, classes)
    return counts / max(1, counts.sum())


def _border(plane: np.ndarray) -> np.ndarray:
    return np.concatenate([plane[0], plane[-1], plane[:, 0], plane[:, -1]])


def _is_connected(regions: list[np.ndarray]) -> bool:
    """Whether the regions lie mostly in their largest connected pieces. Cells separated by lines don't."""
    largest = sum(np.bincount(ndimage.label(region)[0].ravel())[1:].max(initial=0) for region in regions)
    return bool(largest > 0.5 * sum(region.sum() for region in regions))


def _reaches_the_border(regions: list[np.ndarray]) -> bool:
    """Whether nearly all of the regions lies in pieces that touch the border, as between a few cracks or vessels."""
    framed = (ndimage.label(np.pad(region, 1, constant_values=True))[0] for region in regions)
    reaching = sum((pieces[1:-1, 1:-1] == pieces[0, 0]).sum() for pieces in framed)
    return bool(reaching > MOST * sum(region.sum() for region in regions))


def _is_concave(regions: list[np.ndarray]) -> bool:
    """Whether the outlines mostly bulge into the regions, as those of objects bulge into their background."""
    inward = outward = 0
    for region in regions:
        # On a straight outline half of the neighbourhood is in the region, and on a concave one more than half.
        excess = ndimage.gaussian_filter(region.astype(np.float32), 1) - 0.5
        for inside, near in (region, excess), (region.T, excess.T):
            on_outline = (near[1:] + near[:-1])[inside[1:] != inside[:-1]]
            inward, outward = inward + (on_outline > 0.01).sum(), outward + (on_outline < -0.01).sum()
    return inward > 1.6 * outward  # Overlapping discs that cover up to 70% of an image stay below this ratio.


def find_background(planes: list[np.ndarray], style: MaskStyle) -> int | None:
    """The background class, judged from (height, width) planes of class numbers.

    It is None if three or more classes share the images, as in a map of land cover.
    """
    classes, usual = len(style.values), conventional_background(style)
    area, border = _shares(planes, classes), _shares([_border(plane) for plane in planes], classes)
    border = border if border.any() else area  # All of the border may be unlabelled.
    outer = int(border.argmax())
    if usual is None:
        return outer if border[outer] >= 0.5 else None
    if outer == usual:
        return usual
    if area[outer] >= NEARLY_ALL:
        return outer
    if border[outer] > 0.5:
        regions = [plane == outer for plane in evenly_spaced(planes, EXAMINED_PLANES)]
        if _is_connected(regions) and (border[outer] >= NEARLY_ALL or _is_concave(regions)):
            return outer
        if area[outer] >= MOST and _reaches_the_border(regions):
            return outer
    return usual if classes == 2 or area.argmax() == usual else None


def background_from_counts(counts: list[int], style: MaskStyle) -> int | None:
    """Guess the background from each class's number of pixels, which is all that a model file of format 1 holds."""
    usual, commonest = conventional_background(style), int(np.argmax(counts))
    if style.unlabelled is not None:  # With sparse labels, the counts say nothing about the classes' true areas.
        return usual
    share = counts[commonest] / sum(counts)
    if usual is None:
        return commonest if share >= 0.5 else None
    return commonest if share >= MOST else usual
