"""Charts. An `X` is anything that the model's `predict` takes, and an `image` is one of them."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from orbitpool.estimators.evaluation import class_numbers, classifier_scores, reliability
from orbitpool.estimators.invariance import copies_of
from orbitpool.estimators.segmenter import TIPoolSegmenter
from orbitpool.report.pictures import displayable
from orbitpool.report.probes import as_stored, one_image
from orbitpool.transforms import rotations
from orbitpool.transforms.warps import central_disc

BLUE, GREY, LABELLED_CLASSES = "#2563a8", "#8a929c", 30


def short(name: object, length: int = 26) -> str:
    """A name for a figure. A pair of dollar signs would make matplotlib typeset it as a formula."""
    text = str(name)
    return (text if len(text) <= length else text[: length - 1] + "…").replace("$", r"\$")


def _chart(x: str, y: str) -> tuple[Figure, Any]:
    figure = Figure((4.4, 3.2), layout="constrained")
    axes = figure.add_subplot(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def plot_training(model: Any) -> Figure:
    """The loss during training. With several trunks, one follows another."""
    figure, axes = _chart("progress of training", "loss")
    curve = model.fitted_.curve
    axes.plot(np.linspace(0, 1, len(curve)), curve, color=BLUE)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylim(bottom=0)
    if not curve:
        axes.text(0.5, 0.5, "Frozen trunks: no steps were taken", ha="center", transform=axes.transAxes)
    return figure


def plot_calibration(model: Any, X: Any, y: Any, *, probabilities: np.ndarray | None = None) -> Figure:
    """Accuracy against confidence; a dot's area is its share of images. Pass `probabilities` if you have them."""
    found = model.predict_proba(X) if probabilities is None else probabilities
    bins = reliability(found, class_numbers(model, y))
    counts, confidence, accuracy = bins[:, bins[0] > 0]
    figure, axes = _chart("confidence", "accuracy")
    axes.plot([0, 1], [0, 1], color=GREY, linestyle=":", label="calibrated")
    axes.scatter(confidence, accuracy, 12 + 250 * counts / counts.sum(), color=BLUE, clip_on=False, zorder=3)
    axes.set(xlim=(0, 1.03), ylim=(0, 1.03))
    axes.legend(frameon=False, loc="lower right")
    return figure


def plot_confusion(model: Any, X: Any, y: Any, *, probabilities: np.ndarray | None = None) -> Figure:
    """Each true class's share of answers: of images for a classifier, of pixels for a segmenter."""
    if isinstance(model, TIPoolSegmenter):
        confusion = model.confusions(X, y).sum(0)
    else:
        found = model.predict_proba(X) if probabilities is None else probabilities
        confusion = np.array(classifier_scores(found, class_numbers(model, y), model.classes_)["confusion"])
    shares, count = confusion / confusion.sum(1, keepdims=True).clip(min=1), len(confusion)
    figure = Figure((min(9, 3.5 + 0.35 * count),) * 2, layout="constrained")
    axes = figure.add_subplot(xlabel="predicted", ylabel="true")
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    if count <= LABELLED_CLASSES:
        names = [short(name) for name in model.classes_.tolist()]
        axes.set_xticks(range(count), names, rotation=90, fontsize=8)
        axes.set_yticks(range(count), names, fontsize=8)
        for row, column in zip(*confusion.nonzero(), strict=True):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, str(confusion[row, column]), ha="center", va="center", fontsize=7, color=colour)
    return figure


def plot_turning(model: Any, image: Any) -> Figure:
    """One image turned through a full circle, and the probability of the answer that it gets upright.

    For a segmenter: the mean probability, over a central disc, of the classes other than the background. If it has
    no background, that of the class which is likeliest there.
    """
    images = one_image(model, image)
    segmenting, turns = isinstance(model, TIPoolSegmenter), rotations(24)
    pixels = images.slices(0)[0] if segmenting else images[0]
    if segmenting:
        top, left = (max(0, (side - 192) // 2) for side in pixels.shape[:2])
        pixels = pixels[top : top + 192, left : left + 192]
    copies = copies_of(model, pixels, images.name(0), turns)
    found = model._on_conformed().predict_proba(copies)
    if segmenting:
        discs = [central_disc(*p.shape[:2]).numpy() for p in found]
        found = np.array([p[disc].mean(0) for p, disc in zip(found, discs, strict=True)])
    if segmenting and model.background_ is not None:
        curve, label = list(1 - found[:, model.background_]), "mean foreground\nprobability"
    else:
        best = found[0].argmax()
        curve, label = list(found[:, best]), f"probability of\n{short(model.classes_[best], 22)}"
    figure = Figure((8, 3.0), layout="constrained")
    grid = figure.add_gridspec(2, 8, height_ratios=[1, 1.7])
    for column, copy in enumerate(copies[::3]):
        axes = figure.add_subplot(grid[0, column])
        axes.imshow(displayable(as_stored(model, copy), 160))
        axes.set_axis_off()
    axes = figure.add_subplot(grid[1, :], xlabel="angle", xlim=(-22.5, 352), ylim=(0, 1.05))
    axes.plot(np.arange(24) * 15, curve, color=BLUE, marker="o", markersize=4)
    axes.set_ylabel(label, fontsize=8)
    axes.set_xticks(range(0, 360, 45), [f"{angle}°" for angle in range(0, 360, 45)])
    axes.spines[["top", "right"]].set_visible(False)
    return figure
