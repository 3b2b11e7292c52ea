"""`paper`: the network of the TI-pooling paper's Table 1."""

from dataclasses import replace

from torch import nn

from orbitpool.backbones.base import Options
from orbitpool.backbones.from_scratch import FromScratchBackbone
from orbitpool.backbones.registry import register_backbone
from orbitpool.data.statistics import DatasetStatistics
from orbitpool.errors import InputError
from orbitpool.nn.paper import SIZE, paper_trunk
from orbitpool.training.image.plan import TrainingPlan, TrunkSpec


@register_backbone
class PaperBackbone(FromScratchBackbone):
    name = "paper"

    def plan(self, data: DatasetStatistics, options: Options) -> TrainingPlan:
        if options.image_size not in (None, SIZE):
            raise InputError(f"The paper's network works at {SIZE} pixels; leave out image_size.")
        return super().plan(data, replace(options, image_size=SIZE))

    def build(self, spec: TrunkSpec, channels: int, *, download: bool) -> nn.Module:
        return paper_trunk(channels)
