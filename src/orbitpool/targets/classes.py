"""One class for each image."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from pydantic import Field
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d
from torch import Tensor

from orbitpool.errors import InputError
from orbitpool.targets.base import Headline, Scores, TextTable
from orbitpool.targets.class_guesses import self_trained
from orbitpool.targets.class_heads import balanced_ridge, calibrating_gains, left_out_information
from orbitpool.targets.class_metrics import class_metrics
from orbitpool.targets.estimates import AccuracyEstimate, HeldOutEstimate, percent, recall_by_class
from orbitpool.targets.image import Guesses, ImageTarget
from orbitpool.targets.linear_heads import HeadData
from orbitpool.targets.recall import RecallThreshold

RIDGE_GAIN = 9.0  # From ridge scores to logits, where there are no held-out images to measure it on.
# The most confidence that an unfamiliar image can have. The limit sets in from this novelty, so that nothing jumps.
UNFAMILIAR_CONFIDENCE, LIMITED_FROM = 0.88, 0.85


class Classes(ImageTarget):
    task = "classes"
    activation_name = "probabilities"
    categorical = True
    exits_early = True
    ignores_zoom = True

    names: list[str] | list[bool] | list[int] | list[float]
    dtype: str
    counts: list[int]
    """The number of training images of each class."""
    thresholds: list[RecallThreshold] = Field(default=[])
    """Classes that are the answer from a lower probability on, so that fewer of them are missed."""

    @classmethod
    def learn(cls, y: ArrayLike) -> Self:
        try:
            labels = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # Few images a class is normal.
                check_classification_targets(labels)
        except (ValueError, TypeError) as error:
            raise InputError(f"The labels aren't classes. {' '.join(str(error).split())}") from error
        names, counts = np.unique(labels, return_counts=True)
        if len(names) < 2:
            raise InputError(f"Training needs at least two classes, but there is only one class: {names[0]}.")
        return cls(names=names.tolist(), dtype=names.dtype.str, counts=counts.tolist())

    @property
    def classes(self) -> np.ndarray:
        return np.array(self.names, self.dtype)

    @property
    def outputs(self) -> int:
        return len(self.names)

    def encode(self, y: ArrayLike) -> np.ndarray:
        """Each label's place among the classes. Labels are matched by name, so the folder "7" is the class 7."""
        places = {str(name): place for place, name in enumerate(self.classes)}
        if self.classes.dtype.kind == "f":
            places |= {name.removesuffix(".0"): place for name, place in places.items()}
        labels = [str(label) for label in np.asarray(y).ravel()]
        if unknown := [label for label in labels if label not in places]:
            raise InputError(f"The model has no class {unknown[0]!r}. Its classes are {', '.join(list(places)[:20])}.")
        return np.array([places[label] for label in labels], np.int64)

    def activation(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(1)

    def labels(self, encoded: np.ndarray) -> np.ndarray:
        return self.classes[encoded]

    def knows(self, y: np.ndarray) -> np.ndarray:
        return np.isin(y.astype(str), self.classes.astype(str))

    def answers(self, outputs: Tensor, novelty: Tensor | None) -> Tensor:
        """Where the largest probability is above a limit, all are moved toward 1 / classes, which keeps their order."""
        probabilities, even = self.activation(outputs), 1 / self.outputs
        if novelty is None:
            return probabilities
        onset = ((novelty - LIMITED_FROM) / (1 - LIMITED_FROM)).clamp(0, 1)
        room = (1 - onset * (1 - UNFAMILIAR_CONFIDENCE) - even) / novelty.clamp(min=1).sqrt()
        kept = (room / (probabilities.amax(1) - even).clamp(min=1e-9)).clamp(max=1)[:, None]
        return kept * probabilities + (1 - kept) * even

    def choose(self, activations: np.ndarray) -> np.ndarray:
        """The number of each image's class: the likeliest of those that pass a threshold of theirs, or else of all."""
        if not self.thresholds:
            return activations.argmax(1)
        limits = np.full(self.outputs, np.inf)
        limits[self.encode([rule.name for rule in self.thresholds])] = [rule.threshold for rule in self.thresholds]
        return (activations + (activations >= limits)).argmax(1)

    def decode(self, activations: np.ndarray) -> np.ndarray:
        return self.classes[self.choose(activations)]

    def strata(self, encoded: np.ndarray) -> np.ndarray:
        return encoded

    def stratum_names(self) -> Sequence[object]:
        return self.names

    def example_losses(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        return F.cross_entropy(outputs, encoded, reduction="none")

    def loss(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        return F.cross_entropy(outputs, encoded, label_smoothing=0.1)

    def validation_score(self, outputs: Tensor, encoded: Tensor) -> float:
        return float((outputs.argmax(1) == encoded).float().mean())

    def fit_head(self, data: HeadData) -> tuple[Tensor, Tensor]:
        return balanced_ridge(data, self.outputs)

    def guess(self, kernels: Tensor, trunk_weights: Tensor, encoded: Tensor) -> Guesses:
        return self_trained(kernels, trunk_weights, encoded, self.outputs)

    def reliability(self, features: Tensor, encoded: Tensor) -> float:
        return left_out_information(features, encoded, self.outputs, RIDGE_GAIN)

    def lead(self, outputs: Tensor, ranking: Tensor) -> Tensor:
        """It avoids `topk`, on which older releases of onnxruntime crash when a stage gets no image."""
        best = ranking.argmax(1, keepdim=True)
        others = ranking.masked_fill(torch.arange(self.outputs, device=ranking.device) == best, -torch.inf)
        return (outputs.gather(1, best) - outputs.gather(1, others.argmax(1, keepdim=True)))[:, 0]

    def divergence(self, outputs: Tensor, teacher: Tensor) -> float:
        return float(F.cross_entropy(outputs, teacher.softmax(1)))

    def blend(self, scores: np.ndarray, encoded: np.ndarray) -> np.ndarray:
        return calibrating_gains(scores, encoded, RIDGE_GAIN)

    def calibration_gain(self, outputs: np.ndarray, encoded: np.ndarray) -> float:
        return float(calibrating_gains(outputs[None], encoded, 1)[0])

    def aligned(self, activations: np.ndarray, source: Self) -> np.ndarray:
        widened = np.zeros((len(activations), self.outputs))
        widened[:, self.encode(source.classes)] = activations
        return widened

    def carried_over(self, outputs: Tensor, source: Self) -> Tensor:
        """A ridge head scores the classes that an image doesn't belong to near zero, and so does this a new class."""
        same = np.array(source.names, str)[:, None] == np.array(self.names, str)
        return outputs @ torch.from_numpy(same).to(outputs)

    def estimate(self, activations: np.ndarray, y: np.ndarray, groups: np.ndarray) -> HeldOutEstimate:
        true = self.encode(y)
        return AccuracyEstimate.of(true, self.choose(activations) == true, groups, self.names)

    def metrics(self, activations: np.ndarray, y: ArrayLike) -> Scores:
        return class_metrics(activations, self.choose(activations), self.encode(y)) | {"classes": self.names}

    def headlines(self, scores: Scores) -> list[Headline]:
        low, high = scores["interval"]
        return [
            Headline("Accuracy", f"{scores['accuracy']:.2%}", f"95% interval {low:.1%} to {high:.1%}"),
            Headline("Majority baseline", f"{scores['baseline']:.2%}", "always naming the commonest class"),
            Headline("Balanced accuracy", f"{scores['balanced_accuracy']:.2%}"),
            Headline("Calibration error", f"{scores['calibration_error']:.3f}"),
        ]

    def breakdown(self, scores: Scores) -> TextTable:
        confusion = np.array(scores["confusion"])
        precision = recall_by_class(confusion.diagonal(), confusion.sum(0))
        shares = ([percent(share) for share in column] for column in (scores["recall"], precision))
        return [("class", "images", "recall", "precision"), *zip(self.names, confusion.sum(1), *shares, strict=True)]

    def training_summary(self) -> TextTable:
        heading = f"{sum(self.counts)} images in {self.outputs} classes:"
        return [(heading, ""), *((f"  {name}", count) for name, count in zip(self.names, self.counts, strict=True))]

    def description(self) -> dict[str, Any]:
        thresholds = {"thresholds": {rule.name: rule.threshold for rule in self.thresholds}} if self.thresholds else {}
        return {"classes": self.names, "counts": self.counts} | thresholds

    def columns(self) -> list[str]:
        return ["label", "confidence", *(f"p_{name}" for name in self.classes)]

    def row(self, activations: np.ndarray) -> list[object]:
        chosen = int(self.choose(activations[None])[0])
        return [str(self.names[chosen]), float(activations[chosen]), *activations.tolist()]

    def main_activation(self, activations: np.ndarray) -> tuple[np.ndarray, str]:
        best = activations[0].argmax()
        return activations[:, best], f"probability of\n{self.names[best]}"


class HingeClasses(Classes):
    """The same under a linear SVM's loss: the squared hinge, one class against the rest."""

    def example_losses(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        signs = 2 * F.one_hot(encoded, outputs.shape[1]) - 1
        return (1 - signs * outputs).relu().square().sum(1)

    def calibration_gain(self, outputs: np.ndarray, encoded: np.ndarray) -> float:
        return float(calibrating_gains(outputs[None], encoded, 3)[0])  # Margins are smaller than logits.
