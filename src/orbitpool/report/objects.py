"""A picture of predicted objects, and of how they differ from the true ones."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from orbitpool.analysis.explanations import one_image
from orbitpool.estimators.instances import TIPoolInstanceSegmenter
from orbitpool.io.images.display import displayable, distinct_colours
from orbitpool.io.images.sources import Images
from orbitpool.report.sheets import sheet
from orbitpool.targets.object_matching import Matching

COLOURS = {"missed": (0, 114, 178), "merged": (240, 200, 0), "split": (204, 121, 167), "invented": (213, 94, 0)}
FOUND = 205, 205, 205


def plot_objects(model: TIPoolInstanceSegmenter, image: object, mask: object = None) -> Figure:
    """An image, its predicted objects and, given the true ones, the mistakes. Of a stack, the first slice."""
    images = one_image(model, image)
    pixels = images.slices(0)[:1]
    found, picture = model.stack_labels(pixels, images.name(0))[0], displayable(pixels[0], 768)
    (figure, (row,)), extent = sheet(1, 2 if mask is None else 3, 3), (0, found.shape[1], found.shape[0], 0)
    for axes, title in zip(row, ["image", f"{found.max():,} predicted objects"], strict=False):
        axes.set_title(title, fontsize=8)
        axes.imshow(picture, extent=extent)
    tints = np.c_[distinct_colours(found.max() + 1), np.r_[0, [150] * found.max()]].astype(np.uint8)
    row[1].imshow(tints[found], extent=extent)
    if mask is not None:
        true = next(model.true_objects(images, mask if isinstance(mask, Images) else [mask]))[0]
        matching, errors = Matching.of(true, found), np.full((*true.shape, 3), 255, np.uint8)
        errors[true > 0] = FOUND
        for kind, colour in COLOURS.items():
            errors[np.isin(found if kind == "invented" else true, getattr(matching, kind))] = colour
        row[2].imshow(errors, extent=extent)
        keys = [Patch(color=f"#{bytes(c).hex()}", label=f"{len(getattr(matching, k))} {k}") for k, c in COLOURS.items()]
        style = {"fontsize": 7, "frameon": False, "handlelength": 0.8, "columnspacing": 0.8, "handletextpad": 0.3}
        row[2].legend(handles=keys, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 0.98), **style)
    return figure
