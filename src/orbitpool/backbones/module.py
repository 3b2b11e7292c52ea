"""A user's own torch module as the trunk."""

import copy

from torch import nn

from orbitpool.backbones.base import Options, TrunkBackbone
from orbitpool.backbones.fine_tuning import fine_tuning_jitter, fine_tuning_steps
from orbitpool.backbones.registry import register_backbone
from orbitpool.data.statistics import DatasetStatistics
from orbitpool.training.image.plan import TrainingPlan, TrunkSchedule, TrunkSpec


@register_backbone
class ModuleBackbone(TrunkBackbone):
    name = "module"
    pretrained = True
    chosen_by_name = False

    @classmethod
    def accepts(cls, given: object) -> bool:
        return isinstance(given, nn.Module)

    def plan(self, data: DatasetStatistics, options: Options) -> TrainingPlan:
        spec = TrunkSpec(name=self.name, size=options.image_size or min(data.side, 224), frozen=not options.finetune)
        schedule = TrunkSchedule(
            spec, 0 if spec.frozen else fine_tuning_steps(data, options.effort), learning_rate=1e-3
        )
        return TrainingPlan(data.framing(spec.size, spec.size), [schedule], fine_tuning_jitter(data))

    def build(self, spec: TrunkSpec, channels: int, *, download: bool) -> nn.Module:
        assert isinstance(self.given, nn.Module)
        return copy.deepcopy(self.given)  # Training must not change the user's own.
