"""TI-pooling over any backbone, for any target that has one answer an image."""

import copy
from collections.abc import Sequence
from typing import Self, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted
from torch import nn

from orbitpool.backbones.base import BackboneRecord, Options, TrunkBackbone
from orbitpool.backbones.registry import find_backbone
from orbitpool.errors import InputError, check_choice
from orbitpool.estimators.fitted import MOST_FINGERPRINTS, FittedImagePredictor
from orbitpool.estimators.image_predictor import ImagePredictor
from orbitpool.estimators.settings import default_transforms
from orbitpool.estimators.updating import Update
from orbitpool.io.atomic import PathLike
from orbitpool.io.images.sources import ImageInput, Projection
from orbitpool.nn.cascade import Cascade
from orbitpool.nn.trunks.pretrained import Regions
from orbitpool.runtime.checkpoints import Checkpoints
from orbitpool.runtime.seeding import seeded
from orbitpool.training.effort import Effort
from orbitpool.training.labelled import LabelledImages
from orbitpool.training.memory import Memory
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
        return self._with_novelty(
            Cascade(pools, fitted.features, fitted.target.outputs, fitted.stages, fitted.target.lead)
        )

    def fit(
        self,
        X: ImageInput,
        y: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        unlabelled: ImageInput | None = None,
        checkpoints: PathLike | Checkpoints | None = None,
    ) -> Self:
        """Train, and score the model on a held-out fifth that then joins the training.

        Parameters
        ----------
        groups
            For each image, its patient, slide or the like. A group is never split by the hold-out.
        unlabelled
            More images of the same kind, without labels. The heads learn from up to 1,200 of them.
        checkpoints
            A folder to keep checkpoints in. If it holds those of an interrupted fit, that fit is resumed.
        """
        check_choice("effort", self.effort, Effort)
        check_choice("regions", self.regions, Regions)
        backbone, transforms = find_backbone(self.backbone), default_transforms(self.transforms)
        options = Options(transforms, self.effort, self.image_size, self.finetune, self.regions, unlabelled is not None)
        if unlabelled is not None:
            self._check_has_trunks()
            unlabelled = copy.copy(self).as_images(unlabelled, fitting=True)
        model = copy.copy(self)  # If any step is cancelled, this estimator stays as it was.
        with self.working():
            data = LabelledImages.read(model.as_images(X, fitting=True), y, self.target_type, groups)
            with model._training(checkpoints, data.statistics.digest, data.encoded, data.groups) as run:
                trained, record = backbone.train(data, options, run)
        model._keep(data, trained, run, transforms, record)
        if unlabelled is not None:
            model._refit(data.images, data.y, data.groups, unlabelled, updates=0)
        self.__dict__.update(model.__dict__)
        return self

    def _check_has_trunks(self) -> None:
        if not isinstance(find_backbone(self.backbone), TrunkBackbone):
            raise InputError(f"The backbone {self.backbone!r} can't be updated, or learn from unlabelled images.")

    def _refit(
        self, X: ImageInput, y: ArrayLike, groups: ArrayLike | None, unlabelled: ImageInput, updates: int
    ) -> None:
        fitted, pool = self.fitted_, None if unlabelled is None else self.as_images(unlabelled)
        with self.working(), seeded(fitted.provenance.seed, torch.device("cpu")), torch.no_grad():
            refit, fingerprints = Update(self, cast(Memory, self.memory_)).prepare(self.as_images(X), y, groups, pool)
            seen = sorted({*fitted.seen, *fingerprints})
            images = fitted.provenance.images + len(seen) - len(fitted.seen)
            network, memory = refit.finish(list(self.network_.pools))
        changed = {
            "seen": seen[:MOST_FINGERPRINTS],
            "provenance": fitted.provenance.model_copy(update={"images": images}),
        }
        changed |= {"stages": network.stages, "updates": updates}
        self._become(network.to(self._network_device()), memory, refit.target, dict(fitted) | changed)

    def update(
        self, X: ImageInput, y: ArrayLike, *, groups: ArrayLike | None = None, unlabelled: ImageInput | None = None
    ) -> Self:
        """Learn from further labelled images in seconds, by fitting the heads again. The trunks stay as they are.

        `X` may be only the new images, or all of them. An image that the model knows takes its new label, new classes
        are added, and a class that is left with no image goes. The other parameters are those of `fit`.
        """
        check_is_fitted(self)
        self._check_has_trunks()
        if self.memory_ is None:
            raise InputError("A model of format 1 remembers no features, so it can't be updated. Train a new one.")
        self._refit(X, y, groups, unlabelled, self.fitted_.updates + 1)
        return self
