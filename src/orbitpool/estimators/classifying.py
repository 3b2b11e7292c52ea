"""What the two classifiers share: labels in, probabilities and features out."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d
from torch import Tensor

from orbitpool.errors import InputError
from orbitpool.estimators.base import Estimator, Fitted, FittedPooling
from orbitpool.estimators.estimate import Estimate
from orbitpool.io.sources import Images, one_ahead
from orbitpool.training.inputs import Framing, tensors
from orbitpool.training.progress import progress
from orbitpool.transforms import TransformSet

FRAMED_VALUES, RAW_VALUES = 2**18, 2**23  # A batch ends at either.


class FittedFraming(Fitted):
    framing: Framing


class FittedClassifier(FittedFraming, FittedPooling):
    classes: list[str] | list[bool] | list[int] | list[float]
    dtype: str
    counts: list[int]
    features: int
    estimate: Estimate | None = None


class FramedEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """An estimator whose network takes framed images and has `features`."""

    def _decoded(self, images: Images, indices: range, failed: dict[int, str] | None) -> Iterator[list[Tensor]]:
        """Batches of raw images, each in parts of one size."""
        parts: list[Tensor] = []
        framed = raw = 0
        for part in tensors(images, self.fitted_.pixels, indices, failed):
            parts.append(part)
            framed, raw = framed + part.shape[:2].numel() * self.fitted_.framing.size**2, raw + part.numel()
            if framed >= FRAMED_VALUES or raw >= RAW_VALUES:
                yield parts
                parts, framed, raw = [], 0, 0
        if parts:
            yield parts

    def _apply(
        self,
        X: Any,
        function: Callable[[Tensor], Tensor],
        indices: range | None = None,
        failed: dict[int, str] | None = None,
    ) -> np.ndarray:
        """`function` of the framed images, while the next batch is decoded."""
        images, results = self._images(X), []
        indices = range(len(images)) if indices is None else indices
        batches = self._decoded(images, indices, failed)
        if len(indices) > 32 and not isinstance(images.items, np.ndarray):
            # That thread must not compute with torch: once OpenMP has a second team, every layer waits longer.
            batches = one_ahead(batches)
        with self._predicting() as device, progress("Predicting", len(indices), show=self.verbose) as advance:
            for parts in batches:
                batch = torch.cat([self.fitted_.framing(part) for part in parts])
                results.append(function(batch.to(device)).cpu().numpy())
                advance(len(batch))
        return np.concatenate(results) if results else np.empty(0)

    def transform(self, X: Any) -> np.ndarray:
        """(image, feature): the pooled features that the head sees, for clustering and search."""
        return self._apply(X, lambda batch: self.network_.features(batch))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


class ImageClassifier(ClassifierMixin, FramedEstimator):
    @property
    def classes_(self) -> np.ndarray:
        return np.array(self.fitted_.classes, self.fitted_.dtype)

    @property
    def _n_features_out(self) -> int:
        return self.fitted_.features

    @property
    def estimate_(self) -> Estimate | None:
        """Held-out accuracy, or None if no image could be spared."""
        return self.fitted_.estimate

    @property
    def transforms_(self) -> TransformSet:
        """The set Φ that the model pools over."""
        raise NotImplementedError

    @staticmethod
    def _encode(y: Any, count: int) -> tuple[np.ndarray, dict[str, Any]]:
        """Each image's class as a number, and the fields of `FittedClassifier` that describe the classes."""
        if y is None:
            raise InputError("A classifier requires y to be passed, but the target y is None.")
        try:
            y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # Few images a class is normal.
                check_classification_targets(y)
        except (ValueError, TypeError) as error:
            raise InputError(f"The labels aren't classes. {' '.join(str(error).split())}") from error
        if len(y) != count:
            raise InputError(f"There are {count} images but {len(y)} labels.")
        classes, labels, counts = np.unique(y, return_inverse=True, return_counts=True)
        if len(classes) < 2:
            raise InputError(f"Training needs at least two classes, but there is only one class: {classes[0]}.")
        return labels, {"classes": classes.tolist(), "dtype": classes.dtype.str, "counts": counts.tolist()}

    def _probabilities(self, framed: Tensor) -> Tensor:
        return self.network_(framed).cpu().double().softmax(1)

    def predict_proba(self, X: Any) -> np.ndarray:
        """(image, class), in the order of `classes_`."""
        return self._apply(X, self._probabilities)

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]
