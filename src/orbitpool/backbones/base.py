"""What a backbone provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from pydantic import BaseModel, Field, SerializeAsAny
from torch import nn

from orbitpool.backbones.registry import find_backbone
from orbitpool.data.preprocessing import Framing
from orbitpool.data.statistics import DatasetStatistics
from orbitpool.errors import InputError
from orbitpool.nn import TIPool
from orbitpool.nn.cascade import EarlyStage
from orbitpool.nn.trunks.pretrained import Regions
from orbitpool.runtime.run import Run
from orbitpool.training.effort import Effort
from orbitpool.training.image.pipeline import train_trunks
from orbitpool.training.image.plan import MAX_SIZE, TrainingPlan, TrunkSpec
from orbitpool.training.labelled import LabelledImages, TrainedModel
from orbitpool.transforms import TransformSet
from orbitpool.transforms.warps import Fill


@dataclass(frozen=True)
class Options:
    """The estimator's settings that a backbone acts on."""

    transforms: TransformSet
    effort: Effort
    image_size: int | None
    finetune: bool
    regions: Regions
    unlabelled: bool = False
    """Whether the heads will then be fitted again with unlabelled images."""


class BackboneRecord(BaseModel):
    """What a backbone keeps in the model file in order to build its network again."""

    trunks: list[SerializeAsAny[TrunkSpec]] = Field(default=[], max_length=8)
    stages: list[EarlyStage] | None = Field(default=None, max_length=16)
    """The early stages, if the network is a cascade."""
    details: dict[str, Any] = Field(default={}, repr=False)
    """Anything else, in types that JSON can hold."""


class Backbone(ABC):
    """A way from framed images to features that are pooled over Φ. Most are a `TrunkBackbone`."""

    name: ClassVar[str]
    pretrained: ClassVar[bool] = False
    """Whether `finetune` and `regions` mean anything to it."""
    chosen_by_name: ClassVar[bool] = True
    """False for one that stands for a whole family, and says in `accepts` what belongs to it."""

    def __init__(self, given: str | nn.Module) -> None:
        self.given = given

    @classmethod
    def accepts(cls, given: object) -> bool:
        """Whether it handles this value of `backbone=`, which is no registered name."""
        return False

    @abstractmethod
    def train(self, data: LabelledImages, options: Options, run: Run) -> tuple[TrainedModel, BackboneRecord]: ...

    @abstractmethod
    def rebuild(self, record: BackboneRecord, framing: Framing, transforms: TransformSet) -> Sequence[nn.Module]:
        """The pools of a saved model, whose weights are then loaded from its file. Nothing may be downloaded."""


class TrunkBackbone(Backbone):
    """One or more networks that each turn one copy of an image into a vector."""

    @abstractmethod
    def plan(self, data: DatasetStatistics, options: Options) -> TrainingPlan:
        """Which trunks these images get, and how they are trained."""

    @abstractmethod
    def build(self, spec: TrunkSpec, channels: int, *, download: bool) -> nn.Module:
        """A trunk from standardised (batch, channel, side, side) images, of the plan's framing, to (batch, feature).

        `download` is true in training, where pretrained weights are wanted, and false when a file is loaded.
        """

    def pool(self, spec: TrunkSpec, trunk: nn.Module, transforms: TransformSet, fill: Fill) -> TIPool:
        return TIPool(trunk, transforms, fill=fill)

    def _pools(
        self, specs: list[TrunkSpec], framing: Framing, transforms: TransformSet, *, download: bool
    ) -> list[TIPool]:
        pools = []
        for spec in specs:
            owner = self if spec.name == self.name else find_backbone(spec.name)  # A plan may use others' trunks.
            if not isinstance(owner, TrunkBackbone):
                raise InputError(f"The backbone {spec.name} has no trunk.")
            trunk = owner.build(spec, len(framing.mean), download=download)
            pools.append(owner.pool(spec, trunk, transforms, framing.fill))
        return pools

    def train(self, data: LabelledImages, options: Options, run: Run) -> tuple[TrainedModel, BackboneRecord]:
        if options.image_size is not None and not 8 <= options.image_size <= MAX_SIZE:
            raise InputError(f"image_size must be from 8 to {MAX_SIZE}, not {options.image_size}.")
        plan = replace(self.plan(data.statistics, options), finishing=not options.unlabelled)
        specs = [schedule.trunk for schedule in plan.schedules]
        pools = self._pools(specs, plan.framing, options.transforms, download=True)
        trained = train_trunks(data, options.transforms, pools, plan, run)
        return trained, BackboneRecord(trunks=specs, stages=trained.network.stages)

    def rebuild(self, record: BackboneRecord, framing: Framing, transforms: TransformSet) -> Sequence[nn.Module]:
        return self._pools(record.trunks, framing, transforms, download=False)
