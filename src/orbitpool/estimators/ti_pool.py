"""TI-pooling over any backbone, for any target that has one answer an image."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from torch import nn

from orbitpool.backbones.base import BackboneRecord, Options
from orbitpool.backbones.registry import find_backbone
from orbitpool.errors import check_choice
from orbitpool.estimators.fitted import FittedImagePredictor
from orbitpool.estimators.image_predictor import ImagePredictor
from orbitpool.estimators.settings import default_transforms
from orbitpool.io.atomic import PathLike
from orbitpool.io.images.sources import ImageInput, Projection
from orbitpool.nn.cascade import Cascade
from orbitpool.nn.trunks.pretrained import Regions
from orbitpool.runtime.checkpoints import Checkpoints
from orbitpool.training.effort import Effort
from orbitpool.training.labelled import LabelledImages
from orbitpool.transforms import TransformSet


class FittedTIPool(FittedImagePredictor, BackboneRecord):
    pass


class TIPoolEstimator(ImagePredictor):
    """A model whose features are maxima over transformed copies of the image.

    A subclass names its `target_type` and its `kind`. `TIPoolClassifier` describes the parameters.
    """

    fitted_type = FittedTIPool
    fitted_: FittedTIPool

    def __init__(
        self,
        transforms: TransformSet | None = None,
        *,
        backbone: str | nn.Module = "auto",
        effort: Effort = "standard",
        finetune: bool = True,
        regions: Regions = "rings",
        image_size: int | None = None,
        image_shape: tuple[int, ...] | None = None,
        channels: Sequence[int] | None = None,
        channel_axis: int | str | None = None,
        projection: Projection | None = None,
        device: str = "auto",
        random_state: int | np.random.RandomState | None = None,
        verbose: bool = False,
    ) -> None:
        self.transforms = transforms
        self.backbone = backbone
        self.effort = effort
        self.finetune = finetune
        self.regions = regions
        self.image_size = image_size
        self.image_shape = image_shape
        self.channels = channels
        self.channel_axis = channel_axis
        self.projection = projection
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def _build_network(self) -> nn.Module:
        fitted = self.fitted_
        pools = find_backbone(self.backbone).rebuild(fitted, fitted.framing, self._stored_transforms())
        if fitted.stages is None:
            return self._with_head(pools)
        return Cascade(pools, fitted.features, fitted.target.outputs, fitted.stages, fitted.target.lead)

    def fit(
        self,
        X: ImageInput,
        y: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        checkpoints: PathLike | Checkpoints | None = None,
    ) -> Self:
        """Train, and score the model on a held-out fifth that then joins the training.

        Parameters
        ----------
        groups
            For each image, its patient, slide or the like. A group is never split by the hold-out.
        checkpoints
            A folder to keep checkpoints in. If it holds those of an interrupted fit, that fit is resumed.
        """
        check_choice("effort", self.effort, Effort)
        check_choice("regions", self.regions, Regions)
        backbone, transforms = find_backbone(self.backbone), default_transforms(self.transforms)
        options = Options(transforms, self.effort, self.image_size, self.finetune, self.regions)
        with self.working():
            data = LabelledImages.read(self.as_images(X, fitting=True), y, self.target_type, groups)
            with self._training(checkpoints, data.statistics.digest, data.encoded, data.groups) as run:
                trained, record = backbone.train(data, options, run)
        self._keep(data, trained, run, transforms, record)
        return self
