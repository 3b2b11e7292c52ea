"""Targets with one answer for a whole image."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from orbitpool.errors import InputError
from orbitpool.targets.base import Scores, Target
from orbitpool.targets.estimates import HeldOutEstimate, MetricsEstimate
from orbitpool.targets.linear_heads import HeadData, ridge


class Guesses(NamedTuple):
    """Labels that the model gave to unlabelled images."""

    rows: Tensor
    """Which of the unlabelled images."""
    encoded: Tensor
    weights: Tensor
    """How much each counts beside a labelled image."""


class ImageTarget(Target):
    """`y` is always what a user passes to `fit` or `evaluate`: one label an image, and text if it came from a table.

    The abstract methods are enough for a target whose outputs are fitted by least squares. The others have defaults
    for that case.
    """

    exits_early: ClassVar[bool] = False
    """Whether it has a `lead`, by which a cascade can tell that an image needs no more work."""
    ignores_zoom: ClassVar[bool] = False
    """Whether an image keeps its label when it is magnified or shrunk a little."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.example_losses is not ImageTarget.example_losses and cls.fit_head is ImageTarget.fit_head:
            raise TypeError(f"{cls.__name__} has a loss of its own, so it needs a fit_head too: the default is ridge.")

    @classmethod
    @abstractmethod
    def learn(cls, y: ArrayLike) -> Self:
        """The target for these training labels. Raises InputError if they aren't of this kind."""

    @abstractmethod
    def encode(self, y: ArrayLike) -> np.ndarray:
        """The labels as the loss takes them, a row for each image. The defaults need float32 of (image, output)."""

    @abstractmethod
    def decode(self, activations: np.ndarray) -> np.ndarray:
        """From (image, output) to what `predict` returns."""

    @abstractmethod
    def metrics(self, activations: np.ndarray, y: ArrayLike) -> Scores:
        """How good the activations are. The number of `images` is added by the caller."""

    @abstractmethod
    def columns(self) -> list[str]:
        """The columns that follow `file` in the CSV of predictions."""

    def row(self, activations: np.ndarray) -> list[object]:
        """One image's cells under `columns`."""
        return activations.tolist()

    def labels(self, encoded: np.ndarray) -> np.ndarray:
        """The inverse of `encode`."""
        return self.decode(self.activation(torch.from_numpy(encoded)).numpy())

    def knows(self, y: np.ndarray) -> np.ndarray:
        """For each label, whether it can be encoded."""
        return np.ones(len(y), bool)

    def answers(self, outputs: Tensor, novelty: Tensor | None) -> Tensor:
        """The activations, made less sure for unfamiliar images. It is exported to ONNX, so it must use torch alone."""
        return self.activation(outputs)

    def strata(self, encoded: np.ndarray) -> np.ndarray:
        """A number from 0 for each image. Splits keep each stratum's share, and training repeats small strata."""
        return np.zeros(len(encoded), np.int64)

    def stratum_names(self) -> Sequence[object] | None:
        """Where the strata are classes, their names, so that warnings can name those that Φ or a split harms."""
        return None

    def example_losses(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        """The loss of each image. The outputs may be in bfloat16."""
        return (outputs.float() - encoded).square().mean(1)

    def loss(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        """The loss of a batch while a trunk trains."""
        return self.example_losses(outputs, encoded).mean()

    def validation_score(self, outputs: Tensor, encoded: Tensor) -> float:
        """The figure by which settings are chosen; higher is better."""
        return -float(self.example_losses(outputs, encoded).mean())

    def fit_head(self, data: HeadData) -> tuple[Tensor, Tensor]:
        """The weight, (output, feature), and bias, (output,), of a linear head on one trunk's pooled features."""
        fit = ridge(data.features, data.encoded, data.weights, data.nuisance)
        return fit.weight, fit.bias

    def guess(self, kernels: Tensor, trunk_weights: Tensor, encoded: Tensor) -> Guesses:
        """Labels for some unlabelled images; by default for none.

        `kernels` is (trunk, image, image), of the labelled images and then the unlabelled ones.
        """
        return Guesses(torch.zeros(0, dtype=torch.long), encoded[:0], torch.zeros(0))

    def reliability(self, features: Tensor, encoded: Tensor) -> float:
        """From 0 to 1, how well the features of a trunk that has not learned from these images predict their labels."""
        return 1

    def lead(self, outputs: Tensor, ranking: Tensor) -> Tensor:
        """For each image, the logits by which the answer that `ranking` gives is ahead of its runner-up in `outputs`.

        Both are (image, output). It is exported to ONNX, so it must use torch alone.
        """
        return outputs.new_zeros(outputs.shape[0])

    def divergence(self, outputs: Tensor, teacher: Tensor) -> float:
        """How far these outputs are from those of a better model."""
        return float((outputs - teacher).square().mean())

    def blend(self, scores: np.ndarray, encoded: np.ndarray) -> np.ndarray:
        """The weight of each trunk's head in the model's outputs, given their (trunk, image, output) on held-out
        images. There may be no such images.
        """
        return np.full(len(scores), 1 / len(scores))

    def calibration_gain(self, outputs: np.ndarray, encoded: np.ndarray) -> float:
        """A factor for the outputs of a head that was trained on `example_losses`, given those of held-out images."""
        return 1

    def aligned(self, activations: np.ndarray, source: Self) -> np.ndarray:
        """The activations of a model with the target `source`, which saw only some labels, in this target's order."""
        if source.columns() != self.columns():
            raise InputError("A fold lacks some of the labels, so its answers can't be compared. Use fewer folds.")
        return activations

    def carried_over(self, outputs: Tensor, source: Self) -> Tensor:
        """A head's (..., output) scores under the target `source`, as scores under this one, which has more labels."""
        return outputs

    def estimate(self, activations: np.ndarray, y: np.ndarray, groups: np.ndarray) -> HeldOutEstimate:
        """What held-out images, of which there is at least one, say about the model."""
        scores = self.metrics(activations, y)
        return MetricsEstimate(scores={k: v for k, v in scores.items() if type(v) is float}, images=len(activations))
