"""`auto`, the default: two or three pretrained trunks, whose heads are blended."""

from dataclasses import replace

from orbitpool.backbones.base import Options
from orbitpool.backbones.registry import register_backbone
from orbitpool.backbones.timm_model import PretrainedSpec, TimmBackbone
from orbitpool.data.statistics import DatasetStatistics
from orbitpool.nn.trunks.timm_models import CONVNEXT, DINOV2, RESNET
from orbitpool.training.image.plan import TrunkSchedule


@register_backbone
class AutoBackbone(TimmBackbone):
    name = "auto"
    chosen_by_name = True

    @classmethod
    def accepts(cls, given: object) -> bool:
        return False

    def schedules(self, data: DatasetStatistics, options: Options) -> list[TrunkSchedule]:
        """Frozen trunks see the whole image. Fine-tuned ones magnify its middle where objects are small and central."""
        count = len(data.shapes)
        zoom = round(min(max(0.8 / data.core_radius, 1), 2), 2)
        resolution = min(max(1, min(data.side / 128, (1200 / count) ** 0.5)), 1.75)  # Few images leave time for more.
        length = min(max((count / 400) ** 0.5, 0.25), max(1, (count / 1500) ** 0.5))

        def frozen(name: str, size: int) -> TrunkSchedule:
            return TrunkSchedule(PretrainedSpec(name=name, size=round(size * resolution / 16) * 16, frozen=True))

        def tuned(name: str, size: int, stages: int | None, steps: int, learning_rate: float) -> TrunkSchedule:
            spec = PretrainedSpec(name=name, size=size, zoom=zoom, stages=stages)
            return TrunkSchedule(spec, int(steps * length), learning_rate=learning_rate)

        if options.effort == "quick":
            # Pooling takes time for every image. What a small set saves there pays for the better trunk or more steps.
            if count <= 300:
                return [frozen(DINOV2, 112), tuned(RESNET, 96, 4, 200, 1.5e-3)]
            resnet = tuned(RESNET, 96, 4, max(125, 270 - count // 7), 1.5e-3)
            return [frozen(CONVNEXT, 128), replace(resnet, finish_on_all=count <= 600)]
        longer, size = (1, 96) if options.effort == "standard" else (3, 128)
        return [
            frozen(DINOV2, size + 16),
            tuned(RESNET, size, 4, 480 * longer, 1.5e-3),
            tuned(CONVNEXT, size, None, 560 * longer, 4e-4),
        ]
