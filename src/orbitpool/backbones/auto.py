"""`auto`, the default: a cascade over three pretrained trunks, whose heads are blended."""

from dataclasses import replace

import numpy as np

from orbitpool.backbones.base import Options
from orbitpool.backbones.registry import register_backbone
from orbitpool.backbones.timm_model import PretrainedSpec, TimmBackbone
from orbitpool.data.statistics import DatasetStatistics
from orbitpool.nn.trunks.timm_models import CONVNEXT, DINOV2, RESNET
from orbitpool.training.image.plan import TrainingPlan, TrunkSchedule

# The steps of each fine-tuned trunk at these numbers of images; in between they are interpolated. Pooling takes time
# for every image, so the ResNet, which matters most on small sets, gives up steps as the set grows.
COUNTS = 10, 400, 1200, 1500
STEPS = {
    "quick": {RESNET: (400, 330, 170, 170)},
    "standard": {RESNET: (300, 760, 420, 420), CONVNEXT: (200, 600, 780, 780)},
    "thorough": {RESNET: (900, 2400, 2400, 2400), CONVNEXT: (600, 2400, 2400, 2400)},
}
BATCH, LEARNING_RATES = 16, {RESNET: 2e-3, CONVNEXT: 3e-4}
COARSE_SHARES = {RESNET: 0.55, CONVNEXT: 0.2}  # The ConvNeXt loses more accuracy at a lower resolution.
FIRST_HEAD_IMAGES = 400
COSTS = {DINOV2: 1.5, RESNET: 0.45, CONVNEXT: 0.5}  # Milliseconds for one copy of 96 pixels, in 8 bits on two cores.
# A magnified object no longer fits in the frame, whereas a scene or a texture still shows what it is.
ZOOMS = {"background": (0.8, 1.25, 0.7, 1.4), "reflect": (0.7, 1.4, 0.55, 1.8)}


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
        size = 128 if options.effort == "thorough" else 96
        # Pooling the frozen trunk takes time for every image, so its resolution falls as their number rises.
        if options.effort == "quick":
            resolution = min(max(0.6, (400 / count) ** 0.4), 1)
        else:
            resolution = min(max(1, min(data.side / 128, (1200 / count) ** 0.5)), 1.75)
        frozen = PretrainedSpec(
            name=DINOV2, size=round((size + 16) * resolution / 14) * 14, frozen=True, quantised=True
        )
        schedules = [TrunkSchedule(frozen)]
        for name, steps in STEPS[options.effort].items():
            spec = PretrainedSpec(name=name, size=size, zoom=zoom, stages=4 if name == RESNET else None, quantised=True)
            length = np.interp(count, COUNTS, steps) * max(1, (count / COUNTS[-1]) ** 0.5)
            schedules.append(
                TrunkSchedule(spec, int(length), BATCH, LEARNING_RATES[name], coarse_share=COARSE_SHARES[name])
            )
        return schedules

    def plan(self, data: DatasetStatistics, options: Options) -> TrainingPlan:
        plan = super().plan(data, options)
        schedules = [replace(s, cost=COSTS[s.trunk.name] * (s.trunk.size / 96) ** 2) for s in plan.schedules]
        framing = plan.framing.model_copy(update={"exact": True})
        return replace(
            plan,
            framing=framing,
            schedules=schedules,
            zooms=ZOOMS[data.fill],
            cascade=True,
            first_head_images=FIRST_HEAD_IMAGES,
        )
