"""Pictures of a whole collection: its classes' shares, and a map on which similar images lie together."""

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from matplotlib.ticker import PercentFormatter
from PIL import Image, ImageOps
from scipy.spatial import KDTree
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from torch import Tensor

from orbitpool.analysis.counts import Row
from orbitpool.analysis.covering import directions
from orbitpool.io.images.display import displayable
from orbitpool.io.images.sources import Images
from orbitpool.report.plots import BLUE, LABELLED_CLASSES, short

CELLS, CELL_SIDE = 20, 48  # The map of pictures has this many cells a side, each of so many pixels.


def plot_shares(counts: list[Row], images: int) -> Figure:
    """The commonest classes' estimated shares, with their intervals."""
    rows = sorted(counts, key=lambda row: row["estimate"])[-LABELLED_CLASSES:]
    estimate, low, high = (np.array([row[name] for row in rows]) / images for name in ("estimate", "low", "high"))
    figure = Figure((6, 0.7 + 0.24 * len(rows)), layout="constrained")
    axes = figure.add_subplot()
    axes.barh(range(len(rows)), estimate, color=BLUE, alpha=0.55, tick_label=[short(row["class"], 34) for row in rows])
    axes.hlines(range(len(rows)), low, high, color="black")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def embedding(features: Tensor) -> np.ndarray:
    """(image, 2) between 0 and 1, by t-SNE."""
    points = directions(features).numpy()
    if len(points) < 5 or not np.ptp(points, axis=0).any():
        places = np.array(np.divmod(np.arange(len(points)), np.ceil(len(points) ** 0.5))).T
    else:
        reduced = PCA(min(30, *points.shape), random_state=0).fit_transform(points)
        places = TSNE(perplexity=min(30, (len(points) - 1) / 3), max_iter=500, random_state=0).fit_transform(reduced)
    return (places - places.min(0)) / np.ptp(places, axis=0).clip(min=1e-9)


def plot_map(places: np.ndarray, classes: np.ndarray, unfamiliar: np.ndarray) -> Figure:
    """A dot for each image in its class's colour, with the class's name among its dots, and a cross if unfamiliar."""
    figure = Figure((6, 6), layout="constrained")
    axes = figure.add_subplot(xticks=[], yticks=[], xlim=(-0.03, 1.03), ylim=(1.03, -0.03), frame_on=False)
    names, sizes = np.unique(classes[~unfamiliar], return_counts=True)
    for rank, name in enumerate(names[np.argsort(-sizes, kind="stable")]):
        own = places[(classes == name) & ~unfamiliar]
        axes.scatter(own[:, 0], own[:, 1], s=12, color=colormaps["tab20"](2 * rank % 20 + rank // 10 % 2), linewidths=0)
        if rank < LABELLED_CLASSES:
            x, y = own[np.abs(own - np.median(own, axis=0)).sum(1).argmin()]
            halo = withStroke(linewidth=2.5, foreground="white")
            axes.text(np.clip(x, 0.13, 0.87), y, short(name), fontsize=8, ha="center", path_effects=[halo])
    axes.scatter(places[unfamiliar, 0], places[unfamiliar, 1], s=14, color="black", marker="x", linewidths=0.8)
    return figure


def picture_map(places: np.ndarray, images: Images) -> np.ndarray:
    """The same map as a grid, where each cell that holds any images shows the one nearest its middle."""
    canvas = Image.new("RGB", (CELLS * CELL_SIDE,) * 2, "#f1f5fa")
    cells = np.unique((places * CELLS).astype(int).clip(max=CELLS - 1), axis=0)
    for cell, index in zip(cells, KDTree(places).query((cells + 0.5) / CELLS, p=np.inf)[1].tolist(), strict=True):
        picture = ImageOps.contain(Image.fromarray(displayable(images[index], CELL_SIDE)), (CELL_SIDE - 2,) * 2)
        canvas.paste(picture, tuple((cell * CELL_SIDE + (CELL_SIDE - np.array(picture.size)) // 2).tolist()))
    return np.asarray(canvas)
