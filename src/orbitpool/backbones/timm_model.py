"""Any of timm's pretrained models, by its name."""

from dataclasses import replace

from pydantic import Field
from torch import nn

from orbitpool.backbones.base import Options, TrunkBackbone
from orbitpool.backbones.fine_tuning import fine_tuning_jitter, fine_tuning_steps
from orbitpool.backbones.registry import register_backbone
from orbitpool.data.statistics import DatasetStatistics
from orbitpool.nn.trunks.pretrained import PretrainedTrunk, Regions
from orbitpool.nn.trunks.quantised import QuantisedTrunk
from orbitpool.nn.trunks.timm_models import is_timm_name
from orbitpool.training.image.plan import TrainingPlan, TrunkSchedule, TrunkSpec


class PretrainedSpec(TrunkSpec, frozen=True):
    """`PretrainedTrunk` describes these fields."""

    zoom: float = Field(default=1, ge=1, le=4)
    stages: int | None = None
    regions: Regions = "rings"
    quantised: bool = False
    """Whether it is a `QuantisedTrunk`, which only the default models can be."""


@register_backbone
class TimmBackbone(TrunkBackbone):
    name = "timm"
    pretrained = True
    chosen_by_name = False

    @classmethod
    def accepts(cls, given: object) -> bool:
        return isinstance(given, str) and is_timm_name(given)

    def schedules(self, data: DatasetStatistics, options: Options) -> list[TrunkSchedule]:
        """The trunks as they would be trained if the user had set neither `image_size` nor `finetune`."""
        name, size = str(self.given), min(max(96, data.side // 32 * 32), 160)
        learning_rate = 1e-3 if "resne" in name else 3e-5 if name.startswith("vit_") else 3e-4
        spec = PretrainedSpec(name=name, size=size)
        return [TrunkSchedule(spec, fine_tuning_steps(data, options.effort), learning_rate=learning_rate)]

    def plan(self, data: DatasetStatistics, options: Options) -> TrainingPlan:
        schedules, widest = [], 0.0
        for schedule in self.schedules(data, options):
            frozen, size = schedule.trunk.frozen or not options.finetune, options.image_size or schedule.trunk.size
            chosen = {"frozen": frozen, "size": size, "regions": options.regions}
            spec = PretrainedSpec.model_validate(schedule.trunk.model_dump() | chosen)
            region_steps = fine_tuning_steps(data, options.effort) // 2 if options.regions == "learned" else 0
            schedules.append(TrunkSchedule(spec, region_steps) if frozen else replace(schedule, trunk=spec))
            widest = max(widest, spec.size * spec.zoom)
        # Each trunk resizes the framed image for itself, so the frame needs no more pixels than any of them uses.
        size = int(min(max(data.side, 32), widest))
        span = round(size / min(max(data.object_radius, 1), 1.1))
        return TrainingPlan(data.framing(size, span), schedules, fine_tuning_jitter(data))

    def build(self, spec: TrunkSpec, channels: int, *, download: bool) -> nn.Module:
        settings = PretrainedSpec(**spec.model_dump()).model_dump(include=set(PretrainedSpec.model_fields))
        kind = QuantisedTrunk if settings.pop("quantised") else PretrainedTrunk
        return kind(channels=channels, download=download, **settings)
