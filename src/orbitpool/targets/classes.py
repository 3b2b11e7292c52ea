"""One class for each image."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch.nn.functional as F
from numpy.typing import ArrayLike
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d
from torch import Tensor

from orbitpool.errors import InputError
from orbitpool.targets.base import Headline, Scores, TextTable
from orbitpool.targets.class_heads import balanced_ridge, calibrating_gains, left_out_information
from orbitpool.targets.class_metrics import class_metrics
from orbitpool.targets.estimates import AccuracyEstimate, HeldOutEstimate, percent, recall_by_class
from orbitpool.targets.image import ImageTarget

RIDGE_GAIN = 9.0  # From ridge scores to logits, where there are no held-out images to measure it on.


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

    def decode(self, activations: np.ndarray) -> np.ndarray:
        return self.classes[activations.argmax(1)]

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

    def fit_head(
        self, features: Tensor, encoded: Tensor, *, trunk_trained: bool, nuisance: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        return balanced_ridge(features, encoded, self.outputs, trunk_trained=trunk_trained, nuisance=nuisance)

    def reliability(self, features: Tensor, encoded: Tensor) -> float:
        return left_out_information(features, encoded, self.outputs, RIDGE_GAIN)

    def lead(self, outputs: Tensor, ranking: Tensor) -> Tensor:
        best_two = outputs.gather(1, ranking.topk(2).indices)
        return best_two[:, 0] - best_two[:, 1]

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

    def estimate(self, activations: np.ndarray, y: np.ndarray, groups: np.ndarray) -> HeldOutEstimate:
        true = self.encode(y)
        return AccuracyEstimate.of(true, activations.argmax(1) == true, groups, self.names)

    def metrics(self, activations: np.ndarray, y: ArrayLike) -> Scores:
        return class_metrics(activations, self.encode(y)) | {"classes": self.classes.tolist()}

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
        return {"classes": self.names, "counts": self.counts}

    def columns(self) -> list[str]:
        return ["label", "confidence", *(f"p_{name}" for name in self.classes)]

    def row(self, activations: np.ndarray) -> list[object]:
        return [str(self.names[activations.argmax()]), float(activations.max()), *activations.tolist()]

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
