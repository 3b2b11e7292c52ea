"""Sheets of pictures. An `X` is anything that the model's `predict` takes, and an `image` is one of them."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from torch import nn

from orbitpool.analysis import explanations
from orbitpool.errors import InputError
from orbitpool.estimators.base import Estimator
from orbitpool.estimators.image_predictor import ImageClassifier, ImagePredictor
from orbitpool.estimators.segmenter import TIPoolSegmenter
from orbitpool.io.images.display import displayable
from orbitpool.io.images.sources import ImageInput, Images
from orbitpool.io.masks.sources import mask_source
from orbitpool.io.masks.style import UNLABELLED
from orbitpool.nn import RegionPool
from orbitpool.nn.patches.encoder import PatchEncoder
from orbitpool.report.pictures import mosaic
from orbitpool.report.plots import short

RIGHT, MISSED, INVENTED, SWAPPED = (255, 255, 255, 200), (0, 114, 178, 255), (213, 94, 0, 255), (204, 121, 167, 255)
M = TypeVar("M", bound=nn.Module)


def sheet(rows: int, columns: int, inches: float = 1.3) -> tuple[Figure, np.ndarray]:
    figure = Figure((inches * columns, inches * rows + 0.3), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, subplot_kw={"xticks": [], "yticks": [], "frame_on": False})
    return figure, grid


def _parts(model: Estimator, kind: type[M], what: str) -> list[M]:
    if not (found := [part for part in model.network_.modules() if isinstance(part, kind)]):
        raise InputError(f"This model has no {what}.")
    return found


def plot_canonical(model: ImagePredictor, X: ImageInput) -> Figure:
    """Images as given, and under the member of Φ at which the model recognises them best. Use a few of one class."""
    images = explanations.framed(model, model.as_images(X))
    figure, grid = sheet(2, len(images))
    rows = {"as given": list(images), "canonical": explanations.canonical(model, images)}
    for row, (label, shown) in zip(grid, rows.items(), strict=True):
        row[0].set_ylabel(label)
        for axes, image in zip(row, shown, strict=True):
            axes.imshow(displayable(explanations.unframed(model, image)))
    return figure


def plot_evidence(model: ImageClassifier, X: ImageInput) -> Figure:
    """Where hiding a part of each image weakens the model's answer (red) or strengthens it (blue)."""
    images = explanations.framed(model, model.as_images(X))
    figure, grid = sheet(2, len(images), 1.9)
    for (plain, marked), image in zip(grid.T, images, strict=True):
        (best, fall), picture = explanations.evidence(model, image), displayable(explanations.unframed(model, image))
        plain.set_title(short(model.classes_[best]), fontsize=8)
        plain.imshow(picture)
        marked.imshow(picture.mean(2), cmap="gray", vmin=0, vmax=255, extent=(0, 1, 0, 1))
        reach = max(np.abs(fall).max(), 1e-6)
        marked.imshow(
            fall, cmap="RdBu_r", vmin=-reach, vmax=reach, alpha=0.55, interpolation="bicubic", extent=(0, 1, 0, 1)
        )
    return figure


def plot_dictionary(model: Estimator, *, count: int = 192) -> Figure:
    """The first `count` centroids of a patch dictionary, as whitened patches."""
    encoder = _parts(model, PatchEncoder, "patch dictionary")[0]
    patches = encoder.centroids[:count].cpu().unflatten(1, (encoder.side, encoder.side, -1)).numpy()
    pictures = np.stack([displayable(patch) for patch in patches])
    columns = min(24, len(pictures))
    cells = np.pad(pictures, [(0, -len(pictures) % columns), (0, 0), (0, 0), (0, 0)], constant_values=255)
    figure = Figure((8, 0.2 + 8 * (len(cells) // columns) / columns), layout="constrained")
    axes = figure.add_subplot(xticks=[], yticks=[], frame_on=False)
    axes.imshow(mosaic(cells.reshape(-1, columns, *cells.shape[1:]), 255), interpolation="nearest")
    return figure


def plot_regions(model: Estimator, *, codes: Sequence[int] | None = None) -> Figure:
    """The pooling regions of some codes, or of a pretrained trunk's last channels; brighter is larger."""
    weight = _parts(model, RegionPool, "pooling regions")[-1].weight.detach().cpu().numpy()
    codes = list(range(min(16, len(weight))) if codes is None else codes)
    cells = weight[codes].swapaxes(0, 1)
    figure = Figure((8, 0.8 + 7.4 * len(cells) / max(len(codes), 8)), layout="constrained")
    axes = figure.add_subplot(xlabel="code", ylabel="region", frame_on=False)
    axes.imshow(mosaic(cells), cmap=colormaps["gray"].with_extremes(bad="#9db8d9"), vmin=0, interpolation="nearest")
    axes.set_xticks((np.arange(len(codes)) + 0.5) * (cells.shape[3] + 1) - 1, map(str, codes))
    axes.set_yticks((np.arange(len(cells)) + 0.5) * (cells.shape[2] + 1) - 1, map(str, range(len(cells))))
    return figure


def plot_overlay(model: TIPoolSegmenter, image: object, mask: object = None) -> Figure:
    """An image, a segmenter's mask over it and, given the true mask, the errors. Of a stack, the first slice.

    For the errors on an image that shows only background, pass the mask `[None]`.
    """
    images = explanations.one_image(model, image)
    pixels = images.slices(0)[:1]
    found, picture = model.stack_labels(pixels, images.name(0))[0], displayable(pixels[0], 768)
    figure, (row,) = sheet(1, 2 if mask is None else 3, 3)
    tints = colormaps["tab10"]((np.arange(len(model.classes_)) + 1) % 10, alpha=0.55)
    background = model.background_
    if background is not None:
        tints[background] = 0
    titles = "image", "prediction", "missed (blue), invented (orange), other class (pink)"
    for axes, title in zip(row, titles, strict=False):
        axes.set_title(title, fontsize=8)
        axes.imshow(picture, extent=(0, found.shape[1], found.shape[0], 0))
    row[1].imshow(tints[found].astype(np.float32), extent=(0, found.shape[1], found.shape[0], 0))
    if mask is not None:
        listed = isinstance(mask, Images) or (isinstance(mask, list) and mask[0] is None)
        masks = mask_source(mask if listed else [mask], images)
        true = next(model.target_.encode(images, masks, flip=bool(model.flip_masks)))[0]
        kind = np.select([(true == found) | (true == UNLABELLED), found == background, true == background], range(3), 3)
        colours = np.array([RIGHT, MISSED, INVENTED, SWAPPED], np.uint8)
        row[2].imshow(colours[kind], extent=(0, found.shape[1], found.shape[0], 0))
    return figure
