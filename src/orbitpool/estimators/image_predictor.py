"""Estimators with one answer for a whole image."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from pydantic import BaseModel
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from orbitpool.data.preprocessing import Framing
from orbitpool.errors import InputError
from orbitpool.estimators.fitted import FittedImagePredictor, fields_of_every_predictor
from orbitpool.estimators.framed import FramedEstimator
from orbitpool.estimators.predictor import Predictor
from orbitpool.io.atomic import PathLike
from orbitpool.io.images.sources import ImageInput, Images
from orbitpool.nn import TIPool
from orbitpool.nn.models import Assessed, PooledNetwork
from orbitpool.nn.novelty import STATISTICS, Novelty, appearance_of
from orbitpool.runtime.checkpoints import Checkpoints
from orbitpool.runtime.run import Run
from orbitpool.targets.base import Scores
from orbitpool.targets.classes import Classes
from orbitpool.targets.estimates import HeldOutEstimate
from orbitpool.targets.image import ImageTarget
from orbitpool.targets.recall import RecallThreshold
from orbitpool.training.labelled import LabelledImages, TrainedModel, check_one_label_each
from orbitpool.training.memory import Memory
from orbitpool.transforms import TransformSet
from orbitpool.transforms.warps import Fill


class Assessment(NamedTuple):
    """What a model says of some images, with a row for each."""

    activations: np.ndarray
    novelty: np.ndarray
    outputs: np.ndarray
    """The network's outputs, which novelty has not made less sure."""
    appearance: np.ndarray
    """See `nn.novelty.appearance_of`."""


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
        fields |= {"framing": trained.framing, "curve": trained.curve}
        self._become(trained.network, trained.memory, data.target, fields)

    def _become(self, network: PooledNetwork, memory: Memory, target: ImageTarget, fields: dict[str, Any]) -> None:
        """`fields` are those of `fitted_` that don't follow from the other arguments."""
        fields = fields | {"target": target, "estimate": memory.held_out.estimate(target)}
        fields |= {"features": network.head.in_features, "novelty": network.novelty and network.novelty.shape}
        fitted = cast(FittedImagePredictor, self.fitted_type.model_validate(fields))
        self.network_, self.fitted_, self.memory_ = network, fitted, memory

    def _with_novelty(self, network: PooledNetwork) -> PooledNetwork:
        network.novelty = Novelty(self.fitted_.novelty, self.target_.lead) if self.fitted_.novelty else None
        return network

    def _with_head(self, pools: Sequence[nn.Module]) -> PooledNetwork:
        return self._with_novelty(PooledNetwork(pools, self.fitted_.features, self.target_.outputs))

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

    def _assess(
        self, assess: Callable[[Tensor, Tensor], tuple[Assessed, Tensor]], X: ImageInput, **options: Any
    ) -> tuple[Assessment, np.ndarray]:
        """`assess` takes framed images and their appearance, and may give further columns, which are returned too."""

        def columns(framed: Tensor) -> Tensor:
            appearance = appearance_of(framed)
            (outputs, novelty), more = assess(framed, appearance)
            novelty = outputs.new_full([len(outputs)], torch.nan) if novelty is None else novelty
            return torch.cat([outputs, novelty[:, None], appearance, more], dim=1)

        found = self.map_framed(columns, X, **options)
        ends = np.cumsum([self.target_.outputs, 1, STATISTICS * self.fitted_.pixels.channels])
        outputs, novelty, appearance, more = np.split(found if len(found) else np.empty((0, ends[-1])), ends, axis=1)
        return self.assessment(outputs, novelty[:, 0], appearance), more

    def assessment(self, outputs: np.ndarray, novelty: np.ndarray, appearance: np.ndarray) -> Assessment:
        """The whole `Assessment`, from the parts of it that the network gives."""
        outputs, novelty = outputs.astype(np.float64), novelty.astype(np.float64)
        measured = torch.from_numpy(novelty) if self.fitted_.novelty else None
        return Assessment(
            self.target_.answers(torch.from_numpy(outputs), measured).numpy(), novelty, outputs, appearance
        )

    def _assess_batch(self, framed: Tensor, appearance: Tensor) -> tuple[Assessed, Tensor]:
        return self.network_.assess(framed, appearance), appearance[:, :0]

    def assess(self, X: ImageInput, *, failed: dict[int, str] | None = None) -> Assessment:
        """The activations and the novelty in one pass. `failed` is as for `features`."""
        return self._assess(self._assess_batch, X, failed=failed)[0]

    def assess_with_rough_features(
        self, X: ImageInput, *, failed: dict[int, str] | None = None
    ) -> tuple[Assessment, np.ndarray]:
        """The same, and invariant features for finding similar images, at about twice the cost at the most."""
        check_is_fitted(self)
        return self._assess(self.network_.assess_with_rough_features, X, failed=failed)

    def rough_features(self, X: ImageInput) -> Tensor:
        """(image, feature): those features alone."""
        return torch.from_numpy(self.map_framed(self.network_.rough_features, X, task="Comparing the images"))

    def activations(self, X: ImageInput, *, failed: dict[int, str] | None = None) -> np.ndarray:
        """(image, output), such as each class's probability. `failed` is as for `features`."""
        return self.assess(X, failed=failed).activations

    def novelty(self, X: ImageInput, *, failed: dict[int, str] | None = None) -> np.ndarray:
        """How unlike the training images each image is. Above 1 it is unfamiliar. A format-1 model gives NaN."""
        return self.assess(X, failed=failed).novelty

    def conformed_activations(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        images = Images(list(arrays), channel_axis=-1)
        return list(self._assess(self._assess_batch, images, pixels=self.fitted_.pixels.unscaled())[0].activations)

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
    def target_(self) -> Classes:
        return cast(Classes, self.fitted_.target)

    @property
    def classes_(self) -> np.ndarray:
        return self.target_.classes

    def predict_proba(self, X: ImageInput) -> np.ndarray:
        """(image, class), in the order of `classes_`."""
        return self.activations(X)

    def require_recall(self, wanted: Mapping[Any, float]) -> list[RecallThreshold]:
        """Make `predict` find at least this share of each of these classes, such as `{"defect": 0.95}`.

        Each gets a threshold on its probability, from the held-out images; earlier thresholds are dropped. Print
        what is returned to see the false alarms that this costs, and whether there were enough images to promise it.
        """
        check_is_fitted(self)
        if self.memory_ is None:
            raise InputError("A model of format 1 has no held-out answers to set a recall from. Train it again.")
        target, held_out = self.target_, self.memory_.held_out
        probabilities, thresholds = held_out.activations(target), []
        for number, share in zip(target.encode(list(wanted)).tolist(), wanted.values(), strict=True):
            masks = held_out.encoded == number, probabilities.argmax(1) == number
            thresholds.append(RecallThreshold.set(str(target.names[number]), share, probabilities[:, number], *masks))
        target = target.model_copy(update={"thresholds": thresholds})
        self.fitted_ = self.fitted_.model_copy(update={"target": target, "estimate": held_out.estimate(target)})
        return thresholds
