"""The interface that evaluation, long jobs, the report, export and the command use."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from orbitpool.data.preprocessing import Scaling
from orbitpool.estimators.base import Estimator
from orbitpool.estimators.fitted import Fitted, FittedPredictor
from orbitpool.io.images.sources import ImageInput, Images
from orbitpool.targets.base import Scores, Target
from orbitpool.transforms import TransformSet
from orbitpool.transforms.records import from_record
from orbitpool.transforms.warps import Fill


class Predictor(Estimator):
    """An estimator that predicts a target, for a whole image or for each of its pixels."""

    target_type: ClassVar[type[Target]]
    dense: ClassVar[bool]
    """Whether it answers for each pixel. Its activations are then (height, width, output), and else (output,)."""
    fitted_: FittedPredictor

    def _parse_fitted(self, stored: dict[str, Any]) -> Fitted:
        return super()._parse_fitted(stored | {"target": self.target_type.model_validate(stored["target"])})

    def _stored_transforms(self) -> TransformSet:
        return from_record(self.fitted_.transforms, self.get_params(deep=False)["transforms"])

    @property
    def target_(self) -> Target:
        return self.fitted_.target

    @property
    @abstractmethod
    def transforms_(self) -> TransformSet:
        """The set Φ that the model pools over."""

    @property
    @abstractmethod
    def preprocessing_(self) -> Scaling:
        """From (batch, channel, height, width) in the training images' units to the network's input."""

    @property
    @abstractmethod
    def fill_(self) -> Fill:
        """What the model expects to come into the frame when an image is turned."""

    @property
    @abstractmethod
    def export_size_(self) -> tuple[int, int] | None:
        """The height and width that an exported model takes; None if it takes any."""

    @abstractmethod
    def planes(self, images: Images) -> Images:
        """The images as the network sees them, one at a time. A dense model splits stacks into their slices."""

    @abstractmethod
    def conformed_activations(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The activations of (height, width, channel) arrays that are in the training images' channels and units."""

    @abstractmethod
    def measure(self, X: ImageInput, y: object) -> Scores:
        """The target's metrics on labelled images, and the number of `images`."""
