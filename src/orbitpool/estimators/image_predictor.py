"""Estimators with one answer for a whole image."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar, Self, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from pydantic import BaseModel
from sklearn.base import ClassifierMixin
from torch import Tensor, nn

from orbitpool.data.preprocessing import Framing
from orbitpool.estimators.fitted import FittedImagePredictor, fields_of_every_predictor
from orbitpool.estimators.framed import FramedEstimator
from orbitpool.estimators.predictor import Predictor
from orbitpool.io.atomic import PathLike
from orbitpool.io.images.sources import ImageInput, Images
from orbitpool.nn import TIPool
from orbitpool.nn.models import PooledNetwork
from orbitpool.runtime.checkpoints import Checkpoints
from orbitpool.runtime.run import Run
from orbitpool.targets.base import Scores
from orbitpool.targets.classes import Classes
from orbitpool.targets.estimates import HeldOutEstimate
from orbitpool.targets.image import ImageTarget
from orbitpool.training.labelled import LabelledImages, TrainedModel, check_one_label_each
from orbitpool.transforms import TransformSet
from orbitpool.transforms.warps import Fill


class ImagePredictor(FramedEstimator, Predictor):
    target_type: ClassVar[type[ImageTarget]]
    dense = False
    fitted_: FittedImagePredictor
    network_: PooledNetwork

    @abstractmethod
    def fit(
        self,
        X: ImageInput,
        y: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        checkpoints: PathLike | Checkpoints | None = None,
    ) -> Self: ...

    def _keep(
        self,
        data: LabelledImages,
        trained: TrainedModel,
        run: Run,
        transforms: TransformSet,
        own: BaseModel,
        seen_before: Iterable[int] = (),
    ) -> None:
        """Become the trained model. `own` has the fields that this class's `fitted_type` adds."""
        fields = fields_of_every_predictor(data.statistics, transforms, run, seen_before) | dict(own)
        fields |= {"framing": trained.framing, "curve": trained.curve, "estimate": trained.estimate}
        fields |= {"target": data.target, "features": trained.network.head.in_features}
        self.network_, self.fitted_ = (
            trained.network,
            cast(FittedImagePredictor, self.fitted_type.model_validate(fields)),
        )

    def _with_head(self, pools: Sequence[nn.Module]) -> PooledNetwork:
        return PooledNetwork(pools, self.fitted_.features, self.target_.outputs)

    @property
    def target_(self) -> ImageTarget:
        return self.fitted_.target

    @property
    def estimate_(self) -> HeldOutEstimate | None:
        """How the model did on held-out images, or None if no image could be spared."""
        return self.fitted_.estimate

    @property
    def transforms_(self) -> TransformSet:
        return cast(TIPool, self.network_.pools[0]).transforms

    @property
    def preprocessing_(self) -> Framing:
        return self.fitted_.framing

    @property
    def fill_(self) -> Fill:
        return self.fitted_.framing.fill

    @property
    def export_size_(self) -> tuple[int, int]:
        return self.fitted_.shape or (self.fitted_.framing.span, self.fitted_.framing.span)

    @property
    def _n_features_out(self) -> int:
        return self.fitted_.features

    def planes(self, images: Images) -> Images:
        return images

    def _batch_features(self, framed: Tensor) -> Tensor:
        return self.network_.features(framed)

    def _activate(self, outputs: Tensor) -> Tensor:
        return self.target_.activation(outputs.cpu().double())

    def _batch_activations(self, framed: Tensor) -> Tensor:
        return self._activate(self.network_(framed))

    def activations(self, X: ImageInput, *, failed: dict[int, str] | None = None) -> np.ndarray:
        """(image, output), such as each class's probability. `failed` is as for `features`."""
        return self._apply(self._batch_activations, X, failed)

    def activations_and_rough_features(self, X: ImageInput) -> tuple[np.ndarray, np.ndarray]:
        """The activations, and invariant features for finding similar images, at little more cost than the former."""

        def both(framed: Tensor) -> Tensor:
            outputs, features = self.network_.outputs_and_rough_features(framed)
            return torch.cat([outputs, features], dim=1)

        outputs, features = np.split(self._apply(both, X, None), [self.target_.outputs], axis=1)
        return self._activate(torch.from_numpy(outputs)).numpy(), features

    def conformed_activations(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        images = Images(list(arrays), channel_axis=-1)
        return list(self._apply(self._batch_activations, images, None, self.fitted_.pixels.unscaled()))

    def predict(self, X: ImageInput) -> np.ndarray:
        activations = self.activations(X)
        return self.target_.decode(activations)

    def measure(self, X: ImageInput, y: object, *, activations: np.ndarray | None = None) -> Scores:
        """Pass the images' `activations` if you have them already."""
        images, labels = self.as_images(X), np.asarray(y)
        check_one_label_each(images, len(self.target_.encode(labels)))
        activations = self.activations(images) if activations is None else activations
        return {"images": len(images)} | self.target_.metrics(activations, labels)


class ImageClassifier(ClassifierMixin, ImagePredictor):
    target_type = Classes

    @property
    def classes_(self) -> np.ndarray:
        return cast(Classes, self.target_).classes

    def predict_proba(self, X: ImageInput) -> np.ndarray:
        """(image, class), in the order of `classes_`."""
        return self.activations(X)
