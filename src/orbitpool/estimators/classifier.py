"""`TIPoolClassifier`."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from pydantic import Field
from torch import nn

from orbitpool.errors import InputError, check_choice
from orbitpool.estimators.base import default_transforms, remembered
from orbitpool.estimators.classifying import FittedClassifier, ImageClassifier
from orbitpool.estimators.estimate import Estimate
from orbitpool.estimators.regions import RegionPoolClassifier
from orbitpool.io.atomic import PathLike
from orbitpool.io.sources import Projection
from orbitpool.nn import TIPool
from orbitpool.nn.compact import SteerablePool, suits_steering
from orbitpool.nn.models import PooledClassifier
from orbitpool.nn.pretrained import Regions
from orbitpool.training.checks import check_transforms
from orbitpool.training.classify import train_classifier
from orbitpool.training.course import Course
from orbitpool.training.devices import resident
from orbitpool.training.inputs import Framing, framed
from orbitpool.training.recipes import CODES, MAX_SIZE, Effort, TrunkSpec, recipe
from orbitpool.training.splits import bundles, hold_out
from orbitpool.training.survey import survey
from orbitpool.training.torch_state import torch_defaults
from orbitpool.transforms import TransformSet
from orbitpool.transforms.records import from_record, to_record


class TIPoolClassifier(ImageClassifier):
    """An image classifier whose features are maxima over transformed copies of the image.

    Images are an array (image, height, width[, channel]), or a list of arrays of any sizes, or of paths.

    Parameters
    ----------
    transforms
        The set Φ; `rotations(4) * flips()` by default.
    backbone
        `"auto"` (pretrained trunks), `"compact"` (from scratch, no download), `"paper"` (Table 1),
        `"patches"` (a `RegionPoolClassifier` sized by the effort), a timm model's name, or a module that maps
        (batch, channel, height, width) to (batch, feature).
    effort
        `"quick"`, `"standard"` or `"thorough"`.
    finetune
        False keeps pretrained weights, or those of a module, as they are.
    regions
        How a pretrained trunk's maps are pooled over space: `"rings"`, `"average"` or `"learned"`.
    image_size
        The side, in pixels, that the trunks work at; by default chosen from the images.
    image_shape
        Accept flat rows, as other scikit-learn steps give them, as images of this shape.
    channels, channel_axis, projection
        Which channels to use; which axis of an unlabelled TIFF holds them; how to flatten a stack.
    device
        `"auto"`, `"cpu"`, `"cuda"` or `"mps"`.

    Attributes
    ----------
    classes_, estimate_, transforms_, network_
    """

    kind = "TIPoolClassifier"

    class Learned(FittedClassifier):
        trunks: list[TrunkSpec] = Field(max_length=8)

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

    @property
    def transforms_(self) -> TransformSet:
        return self.network_.pools[0].transforms

    def _pools(
        self, trunks: list[TrunkSpec], framing: Framing, transforms: TransformSet, *, download: bool
    ) -> list[TIPool]:
        module = self.backbone if isinstance(self.backbone, nn.Module) else None
        return [
            (SteerablePool if trunk.fields else TIPool)(
                trunk.build(len(framing.mean), module, download=download), transforms, fill=framing.fill
            )
            for trunk in trunks
        ]

    def _on_patches(self) -> RegionPoolClassifier:
        model = RegionPoolClassifier(CODES[self.effort])
        shared = {name: value for name, value in self.get_params(deep=False).items() if name in model.get_params()}
        return model.set_params(**shared | {"transforms": default_transforms(self.transforms), "regions": "learned"})

    def _restore(self, fitted: dict[str, Any]) -> None:
        if self.backbone != "patches":
            return super()._restore(fitted)
        (model := self._on_patches())._restore(fitted)
        self.fitted_, self.network_ = model.fitted_, model.network_

    def _network(self) -> nn.Module:
        fitted = self.fitted_
        pools = self._pools(
            fitted.trunks, fitted.framing, from_record(fitted.transforms, self.transforms), download=False
        )
        return PooledClassifier(pools, fitted.features, len(fitted.classes))

    @torch_defaults()
    def fit(self, X: Any, y: Any, *, groups: Any = None, checkpoints: PathLike | None = None) -> Self:
        """Train, and estimate the accuracy on a held-out fifth that then joins the training.

        Parameters
        ----------
        groups
            For each image, its patient, slide or the like. A group is never split by the hold-out.
        checkpoints
            A folder to keep checkpoints in. If it holds those of an interrupted fit, that fit is resumed.
        """
        check_choice("effort", self.effort, Effort)
        check_choice("regions", self.regions, Regions)
        if self.backbone == "patches":
            model = self._on_patches().fit(self._images(X, fitting=True), y, groups=groups, checkpoints=checkpoints)
            self.fitted_, self.network_, self._fitted_settings = model.fitted_, model.network_, self._settings()
            return self
        if self.image_size is not None and not 8 <= self.image_size <= MAX_SIZE:
            raise InputError(f"image_size must be from 8 to {MAX_SIZE}, not {self.image_size}.")
        if self.backbone == "paper" and self.image_size not in (None, 32):
            raise InputError("The paper's network works at 32 pixels; leave out image_size.")
        transforms, images = default_transforms(self.transforms), self._images(X, fitting=True)
        labels, classes = self._encode(y, len(images))
        data = survey(images)
        bundle = bundles(data.duplicates.originals(labels), groups)
        name = self.backbone if isinstance(self.backbone, str) else "module"
        plan = recipe(
            name,
            self.effort,
            data,
            size=self.image_size,
            finetune=self.finetune,
            regions=self.regions,
            steerable=suits_steering(transforms),
        )
        trunks = [lesson.trunk for lesson in plan.lessons]
        with self._run(checkpoints, data.digest, labels, bundle) as run:
            pools = self._pools(trunks, plan.framing, transforms, download=True)
            inputs, targets = framed(images, data.pixels, plan.framing), torch.from_numpy(labels)
            check_transforms(transforms, inputs.__getitem__, labels, bundle, classes["classes"])
            held = hold_out(labels, bundle, np.random.default_rng(run.seed))
            course = Course(resident(inputs, run.device), targets, transforms, plan, run)
            network, right, curve = train_classifier(course, pools, torch.from_numpy(held))
        self.network_ = network.to(run.device)
        self.fitted_ = self.Learned(
            pixels=data.pixels,
            provenance=self._provenance(run, len(images)),
            curve=curve,
            framing=plan.framing,
            shape=data.common_shape,
            features=network.head.in_features,
            estimate=Estimate.of(labels[held], right, bundle[held], classes["classes"]),
            transforms=to_record(transforms),
            seen=remembered(data.duplicates.fingerprints),
            trunks=trunks,
            **classes,
        )
        return self
