"""Charts. An `X` is anything that the model's `predict` takes, and an `image` is one of them."""

from typing import cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from orbitpool.analysis.explanations import as_stored, one_image
from orbitpool.analysis.invariance import copies_of
from orbitpool.estimators.image_predictor import ImagePredictor
from orbitpool.estimators.predictor import Predictor
from orbitpool.io.images.display import displayable
from orbitpool.io.images.sources import ImageInput
from orbitpool.targets.base import Scores
from orbitpool.targets.class_metrics import reliability
from orbitpool.transforms import rotations
from orbitpool.transforms.framing import middle_of
from orbitpool.transforms.warps import central_disc

BLUE, GREY, LABELLED_CLASSES = "#2563a8", "#8a929c", 30


def short(name: object, length: int = 26) -> str:
    """A name for a figure. A pair of dollar signs would make matplotlib typeset it as a formula."""
    text = str(name)
    return (text if len(text) <= length else text[: length - 1] + "…").replace("$", r"\$")


def _chart(x: str, y: str) -> tuple[Figure, Axes]:
    figure = Figure((4.4, 3.2), layout="constrained")
    axes = figure.add_subplot(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def plot_training(model: Predictor) -> Figure:
    """The loss during training. With several trunks, one follows another."""
    figure, axes = _chart("progress of training", "loss")
    curve = model.fitted_.curve
    axes.plot(np.linspace(0, 1, len(curve)), curve, color=BLUE)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylim(bottom=0)
    if not curve:
        axes.text(0.5, 0.5, "Frozen trunks: no steps were taken", ha="center", transform=axes.transAxes)
    return figure


def plot_calibration(
    model: ImagePredictor, X: ImageInput, y: ArrayLike, *, probabilities: np.ndarray | None = None
) -> Figure:
    """Accuracy against confidence; a dot's area is its share of images. Pass `probabilities` if you have them."""
    found = model.activations(X) if probabilities is None else probabilities
    counts, confidence, accuracy = reliability(found, model.target_.encode(y))
    figure, axes = _chart("confidence", "accuracy")
    axes.plot([0, 1], [0, 1], color=GREY, linestyle=":", label="calibrated")
    axes.scatter(confidence, accuracy, 12 + 250 * counts / counts.sum(), color=BLUE, clip_on=False, zorder=3)
    axes.set(xlim=(0, 1.03), ylim=(0, 1.03))
    axes.legend(frameon=False, loc="lower right")
    return figure


def plot_confusion(model: Predictor, X: ImageInput, y: object, *, probabilities: np.ndarray | None = None) -> Figure:
    """Each true class's share of answers: of images for a classifier, of pixels for a segmenter."""
    if probabilities is None:
        return confusion_figure(model.measure(X, y))
    return confusion_figure(cast(ImagePredictor, model).measure(X, y, activations=probabilities))


def confusion_figure(scores: Scores) -> Figure:
    confusion = np.array(scores["confusion"])
    shares, count = confusion / confusion.sum(1, keepdims=True).clip(min=1), len(confusion)
    figure = Figure((min(9, 3.5 + 0.35 * count),) * 2, layout="constrained")
    axes = figure.add_subplot(xlabel="predicted", ylabel="true")
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    if count <= LABELLED_CLASSES:
        names = [short(name) for name in scores["classes"]]
        axes.set_xticks(range(count), names, rotation=90, fontsize=8)
        axes.set_yticks(range(count), names, fontsize=8)
        for row, column in zip(*confusion.nonzero(), strict=True):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, str(confusion[row, column]), ha="center", va="center", fontsize=7, color=colour)
    return figure


def plot_turning(model: Predictor, image: object) -> Figure:
    """One image turned through a full circle, and the probability of the answer that it gets upright.

    For a segmenter: the mean probability, over a central disc, of the classes other than the background. If it has
    no background, that of the class which is likeliest there.
    """
    images = one_image(model, image)
    pixels = middle_of(images.slices(0)[0], 192, 192) if model.dense else images[0]
    copies = copies_of(model, pixels, images.name(0), rotations(24))
    found = model.conformed_activations(copies)
    if model.dense:
        found = [maps[central_disc(*maps.shape[:2]).numpy()].mean(0) for maps in found]
    curve, label = model.target_.main_activation(np.array(found))
    figure = Figure((8, 3.0), layout="constrained")
    grid = figure.add_gridspec(2, 8, height_ratios=[1, 1.7])
    for column, copy in enumerate(copies[::3]):
        axes = figure.add_subplot(grid[0, column])
        axes.imshow(displayable(as_stored(model, copy), 160))
        axes.set_axis_off()
    axes = figure.add_subplot(grid[1, :], xlabel="angle", xlim=(-22.5, 352))
    axes.plot(np.arange(24) * 15, curve, color=BLUE, marker="o", markersize=4)
    axes.set_ylim(min(0, 1.05 * curve.min()), 1.05 * max(1, curve.max()))
    axes.set_ylabel("\n".join(short(line, 22) for line in label.splitlines()), fontsize=8)
    axes.set_xticks(range(0, 360, 45), [f"{angle}°" for angle in range(0, 360, 45)])
    axes.spines[["top", "right"]].set_visible(False)
    return figure
