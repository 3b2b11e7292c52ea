"""One class for each pixel."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from sklearn.metrics import f1_score
from torch import Tensor

from orbitpool.io.images.sources import Images
from orbitpool.io.masks.paired_labels import paired_labels
from orbitpool.io.masks.sources import Masks
from orbitpool.io.masks.style import UNLABELLED, MaskStyle
from orbitpool.runtime.processes import summed_over_processes
from orbitpool.targets.base import DenseTarget, Headline, Scores, TextTable


def dice_by_class(confusion: np.ndarray) -> np.ndarray:
    """From pixel counts of (true class, predicted class). A class that is neither present nor predicted has 1."""
    if not confusion.any():
        return np.ones(len(confusion))
    true, predicted = np.indices(confusion.shape).reshape(2, -1)
    return f1_score(true, predicted, average=None, sample_weight=confusion.ravel(), zero_division=1)


def foreground_dice(confusion: np.ndarray, background: int | None = 0) -> float:
    """The mean over the classes that are present or predicted, apart from the class `background` if there is one."""
    scored = confusion.sum(0) + confusion.sum(1) > 0
    if background is not None:
        scored[background] = False
    return float(dice_by_class(confusion)[scored].mean()) if scored.any() else 1.0


class PixelClasses(DenseTarget):
    """Encoded labels are class numbers in bytes, with `UNLABELLED` for pixels to leave out."""

    task = "masks"
    activation_name = "probabilities"

    style: MaskStyle
    counts: list[int]
    """The number of training pixels of each class."""
    background: int | None

    @property
    def outputs(self) -> int:
        return len(self.style.values)

    def encode(self, images: Images, masks: Masks, *, flip: bool | None) -> Iterator[np.ndarray]:
        """Each mask's (slice, height, width) class numbers. `flip` is the segmenter's `flip_masks`."""
        return paired_labels(images, masks, self.style, background=self.background, flip=flip)

    def strata(self, labels: Tensor) -> list[Tensor]:
        return [labels == number for number in range(self.outputs)]

    def as_channels(self, labels: Tensor) -> Tensor:
        """One-hot, so an unlabelled pixel is zero in every channel."""
        return labels[:, None] == torch.arange(self.outputs, device=labels.device, dtype=torch.uint8)[:, None, None]

    def loss(self, outputs: Tensor, channels: Tensor) -> Tensor:
        """Cross-entropy plus soft Dice, which keeps a rare class from being ignored, over the labelled pixels."""
        logs, labelled = outputs.float().contiguous().log_softmax(1), channels.sum(1, keepdim=True)
        found = logs.exp()
        parts = logs * channels, found * channels, found * labelled, channels
        # Dice is not a mean over crops, so the processes must add up their sums first.
        fit, overlap, predicted, true = summed_over_processes(torch.stack([part.sum((0, 2, 3)) for part in parts]))
        return -fit.sum() / true.sum().clamp(min=1) + 1 - ((2 * overlap + 1) / (predicted + true + 1)).mean()

    def activation(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(1)

    def most_likely(self, probabilities: Tensor) -> Tensor:
        """`argmax` over the last axis, which torch does several times slower for few classes."""
        best, *others = probabilities.unbind(-1)
        labels = torch.zeros_like(best, dtype=torch.uint8)
        for number, other in enumerate(others, 1):
            labels, best = labels.masked_fill_(other > best, number), best.maximum(other)
        return labels

    def decode(self, labels: np.ndarray) -> np.ndarray:
        """From class numbers to the training masks' values."""
        return self.style.classes.take(labels, axis=0)

    def confusion(self, true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Pixel counts of (true class, predicted class). scikit-learn's is far slower on millions of pixels."""
        pairs = (true.astype(np.uint16) * self.outputs + predicted)[true != UNLABELLED]
        return np.bincount(pairs, minlength=self.outputs**2).reshape(self.outputs, self.outputs)

    def _baseline(self, confusion: np.ndarray) -> float:
        """The best Dice that giving every pixel the same class would score."""
        constants = np.eye(self.outputs, dtype=confusion.dtype)
        commonest = np.argsort(-confusion.sum(1))[:2]  # One of the two may be the background.
        return max(foreground_dice(np.outer(confusion.sum(1), constants[one]), self.background) for one in commonest)

    def metrics(self, confusion: np.ndarray) -> Scores:
        dice, accuracy = dice_by_class(confusion), float(confusion.trace() / max(1, confusion.sum()))
        return {
            "dice": foreground_dice(confusion, self.background),
            "baseline": self._baseline(confusion),
            "background": None if self.background is None else self.style.titles[self.background],
            "accuracy": accuracy,
            "pixel_error": 1 - accuracy,
            "classes": self.style.titles,
            "dice_by_class": dice.tolist(),
            "iou_by_class": (dice / (2 - dice)).tolist(),
            "confusion": confusion.tolist(),
        }

    def headlines(self, scores: Scores) -> list[Headline]:
        without = "" if self.background is None else f" but the background, {scores['background']}"
        return [
            Headline("Dice", f"{scores['dice']:.4f}", f"mean of all classes{without}"),
            Headline("Baseline Dice", f"{scores['baseline']:.4f}", "giving every pixel the same class"),
            Headline("Pixel error", f"{scores['pixel_error']:.2%}"),
        ]

    def breakdown(self, scores: Scores) -> TextTable:
        rows = zip(scores["classes"], scores["confusion"], scores["dice_by_class"], scores["iou_by_class"], strict=True)
        header = "class", "pixels", "Dice", "IoU"
        return [header, *((name, f"{sum(row):,}", f"{dice:.4f}", f"{iou:.4f}") for name, row, dice, iou in rows)]

    def training_summary(self) -> TextTable:
        names = self.style.names or [""] * self.outputs
        shares = [
            (value, f"{count / sum(self.counts):.1%}", names[number] or "background" * (number == self.background))
            for number, (value, count) in enumerate(zip(self.style.classes.tolist(), self.counts, strict=True))
        ]
        return [("mask value", "pixels", ""), *shares]

    def description(self) -> dict[str, Any]:
        named = {"names": self.style.names} if self.style.names else {}
        return {"classes": self.style.classes.tolist(), "counts": self.counts} | named

    def main_activation(self, activations: np.ndarray) -> tuple[np.ndarray, str]:
        if self.background is not None:
            return 1 - activations[:, self.background], "mean foreground\nprobability"
        best = activations[0].argmax()
        return activations[:, best], f"probability of\n{self.style.classes[best]}"
