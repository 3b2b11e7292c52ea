"""`compact`: a small network that needs no download. Where Φ has eight angles, it is steerable."""

from typing import Annotated

from pydantic import Field
from torch import nn

from orbitpool.backbones.base import Options
from orbitpool.backbones.from_scratch import (
    LEARNING_RATE,
    LEAST_HEAD_COPIES,
    LEAST_STEPS,
    FromScratchBackbone,
    copies_to_see,
    scratch_framing,
    scratch_jitter,
)
from orbitpool.backbones.registry import register_backbone
from orbitpool.data.statistics import DatasetStatistics
from orbitpool.nn import TIPool
from orbitpool.nn.trunks.compact import SteerablePool, compact_trunk, steerable_trunk, suits_steering
from orbitpool.training.image.plan import TrainingPlan, TrunkSchedule, TrunkSpec
from orbitpool.transforms import TransformSet
from orbitpool.transforms.warps import Fill

# A steerable trunk learns each pattern once for all angles, so it needs to see far fewer copies.
STEERABLE_COPIES_SEEN = {"quick": 72_000, "standard": 220_000, "thorough": 640_000}
STEERABLE_FIELDS = {"quick": [4, 8, 12, 24], "standard": [8, 12, 12, 32], "thorough": [8, 16, 16, 32]}


class CompactSpec(TrunkSpec, frozen=True):
    width: int = Field(default=32, gt=0, le=256)
    fields: list[Annotated[int, Field(gt=0, le=64)]] | None = None
    """The widths of a steerable trunk; None for a plain one."""


@register_backbone
class CompactBackbone(FromScratchBackbone):
    name = "compact"

    def spec(self, size: int, options: Options) -> TrunkSpec:
        return CompactSpec(name=self.name, size=size, width=48 if options.effort == "thorough" else 32)

    def plan(self, data: DatasetStatistics, options: Options) -> TrainingPlan:
        if not suits_steering(options.transforms):
            return super().plan(data, options)
        framing = scratch_framing(data, options.effort, options.image_size)
        copies = copies_to_see(data, options.effort, framing.size, STEERABLE_COPIES_SEEN[options.effort])
        spec = CompactSpec(name=self.name, size=framing.size, fields=STEERABLE_FIELDS[options.effort])
        batch = 32 if copies < 30_000 else 64
        steps = max(LEAST_STEPS, copies // batch)
        schedule = TrunkSchedule(spec, steps, batch, LEARNING_RATE, from_scratch=True, pools_angles_itself=True)
        trunks = 3 if options.effort == "thorough" else 1  # A longer or deeper single trunk gained little.
        jitter = scratch_jitter(data, copies, strongest=0.4)
        return TrainingPlan(framing, [schedule] * trunks, jitter, max(LEAST_HEAD_COPIES, copies))

    def build(self, spec: TrunkSpec, channels: int, *, download: bool) -> nn.Module:
        own = CompactSpec(**spec.model_dump())
        return (
            steerable_trunk(channels, own.size, own.fields)
            if own.fields
            else compact_trunk(channels, own.size, own.width)
        )

    def pool(self, spec: TrunkSpec, trunk: nn.Module, transforms: TransformSet, fill: Fill) -> TIPool:
        return (SteerablePool if CompactSpec(**spec.model_dump()).fields else TIPool)(trunk, transforms, fill=fill)
