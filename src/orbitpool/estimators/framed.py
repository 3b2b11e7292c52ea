"""Estimators whose network takes each image whole, fitted into one frame."""

from abc import abstractmethod
from collections.abc import Callable, Iterator

import numpy as np
import torch
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from torch import Tensor

from orbitpool.data.preprocessing import raw_batches
from orbitpool.estimators.base import Estimator
from orbitpool.estimators.fitted import FittedFraming
from orbitpool.io.images.pixels import PixelFormat
from orbitpool.io.images.sources import ImageInput, one_ahead
from orbitpool.nn.models import PooledNetwork
from orbitpool.runtime.heap import reusing_memory
from orbitpool.runtime.progress import progress

RAW_VALUES = 2**23  # A batch ends when it has this many values before framing, or the network's `batch_values` after.
BatchFunction = Callable[[Tensor], Tensor]


class FramedEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    fitted_: FittedFraming

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _decoded(self, parts: Iterator[Tensor]) -> Iterator[list[Tensor]]:
        """Batches of raw images, each in parts of one size."""
        batch: list[Tensor] = []
        framed = raw = 0
        for part in parts:
            batch.append(part)
            framed, raw = framed + part.shape[:2].numel() * self.fitted_.framing.size**2, raw + part.numel()
            if framed >= getattr(self.network_, "batch_values", PooledNetwork.batch_values) or raw >= RAW_VALUES:
                yield batch
                batch, framed, raw = [], 0, 0
        if batch:
            yield batch

    def map_framed(
        self,
        function: BatchFunction,
        X: ImageInput,
        *,
        failed: dict[int, str] | None = None,
        pixels: PixelFormat | None = None,
        task: str = "Predicting",
    ) -> np.ndarray:
        """`function` of the framed images, while the next batch is decoded. `failed` is as for `features`."""
        images, results = self.as_images(X), []
        batches = self._decoded(raw_batches(images, pixels or self.fitted_.pixels, failed=failed))
        if len(images) > 32 and not isinstance(images.items, np.ndarray):
            # That thread must not compute with torch: once OpenMP has a second team, every layer waits longer.
            batches = one_ahead(batches)
        with (
            self.working(),
            self.predicting() as device,
            progress(task, len(images)) as advance,
            reusing_memory(),
        ):
            for parts in batches:
                batch = torch.cat([self.fitted_.framing(part) for part in parts])
                results.append(function(batch.to(device)).cpu().numpy())
                advance(len(batch))
        return np.concatenate(results) if results else np.empty(0)

    @abstractmethod
    def _batch_features(self, framed: Tensor) -> Tensor: ...

    def features(self, X: ImageInput, *, failed: dict[int, str] | None = None) -> np.ndarray:
        """What `transform` gives, always as an array.

        Given `failed`, an unusable image has no row, and the reason is noted there under its position in `X`.
        """
        return self.map_framed(self._batch_features, X, failed=failed)

    def transform(self, X: ImageInput) -> np.ndarray:
        """(image, feature): the pooled features that the head sees, for clustering and search."""
        return self.features(X)
