"""Which trunks a classifier gets, at what resolution, and for how long they train.

Work follows from the effort and the data's size, never from the clock, so that a seed repeats.
"""

import copy
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import BaseModel, Field
from torch import nn

from orbitpool.nn import paper
from orbitpool.nn.compact import compact_trunk, steerable_trunk
from orbitpool.nn.pretrained import PretrainedTrunk, Regions
from orbitpool.training.augment import Jitter
from orbitpool.training.inputs import Framing
from orbitpool.training.survey import Survey

Effort = Literal["quick", "standard", "thorough"]
MAX_SIZE = 1024
# Copies that a trunk sees from scratch, sized on 12,000 digits of 32 pixels; and a steerable trunk's fields.
PLAIN = {"quick": 130_000, "standard": 1_000_000, "thorough": 3_000_000}
STEERED = {"quick": 72_000, "standard": 220_000, "thorough": 640_000}
FIELDS = {"quick": [4, 8, 12, 24], "standard": [8, 12, 12, 32], "thorough": [8, 16, 16, 32]}
CODES = {"quick": 200, "standard": 800, "thorough": 1600}
DINO, CONVNEXT, RESNET = "vit_small_patch14_dinov2.lvd142m", "convnext_atto.d2_in1k", "resnet18.a1_in1k"


class TrunkSpec(BaseModel, frozen=True):
    """Enough to build a trunk again."""

    name: str
    size: int = Field(gt=0, le=MAX_SIZE)
    width: int = Field(default=32, gt=0, le=256)
    fields: list[Annotated[int, Field(gt=0, le=64)]] | None = None
    """Makes `compact` steerable."""
    zoom: float = Field(default=1, ge=1, le=4)
    frozen: bool = False
    stages: int | None = None
    regions: Regions = "rings"

    def build(self, channels: int, module: nn.Module | None, *, download: bool) -> nn.Module:
        if self.name == "module":
            assert module is not None
            return copy.deepcopy(module)
        if self.fields:
            return steerable_trunk(channels, self.size, self.fields)
        if self.name == "compact":
            return compact_trunk(channels, self.size, self.width)
        if self.name == "paper":
            return paper.paper_trunk(channels)
        options = self.model_dump(exclude={"width", "fields"})
        return PretrainedTrunk(channels=channels, download=download, **options)


@dataclass(frozen=True)
class Lesson:
    """How one trunk trains."""

    trunk: TrunkSpec
    steps: int = 0
    batch: int = 32
    rate: float = 0.0
    scratch: bool = False
    finish: bool = True
    """Whether the held-out images join the trunk's training, and not only the head's."""


@dataclass(frozen=True)
class Recipe:
    framing: Framing
    lessons: list[Lesson]
    jitter: Jitter
    head_copies: int = 2**21
    """The head is fitted on as many images as give this many copies under Φ."""


def _from_scratch(name: str, effort: Effort, data: Survey, size: int | None, steerable: bool) -> Recipe:
    count, margin = len(data.shapes), min(max(data.reach, 1), 2**0.5)  # Room for objects to turn in.
    if name == "paper":
        size = paper.SIZE
    elif size is None:
        size = min(max(16, -(-int(data.side * margin) // 8) * 8), {"quick": 48, "standard": 64, "thorough": 80}[effort])
    span = round(size / margin)
    if data.common_shape and data.fill == "background" and 0.8 * span <= data.side <= size:
        span = data.side  # Padding alone keeps the pixels sharp.
    full = (STEERED if steerable else PLAIN)[effort]  # Fewer images need more passes, and larger ones get fewer.
    copies = int(min(full * (count / 12_000) ** 0.5 * 32 / max(size, 32), count * PLAIN[effort] / 1500))
    jitter = Jitter(zoom=0.12, stretch=0.1, shift=min(0.06, data.wander), elastic=0.02, light=0.15)
    strength = min(1, (copies / count / 150) ** 0.5)  # Jitter only pays once the images have been seen often.
    if steerable:
        trunk, batch = TrunkSpec(name=name, size=size, fields=FIELDS[effort]), 32 if copies < 30_000 else 64
        strength, head_copies = min(strength, 0.4), copies
    else:
        trunk = TrunkSpec(name=name, size=size, width=48 if effort == "thorough" else 32)
        batch, head_copies = 64 if copies < 40_000 else 128 if copies < 120_000 else 256, copies // 2
    lesson = Lesson(trunk, max(40, copies // batch), batch, 0.03, scratch=True)
    trunks = 3 if steerable and effort == "thorough" else 1  # A longer or deeper single trunk gained little.
    return Recipe(data.framing(size, span), [lesson] * trunks, jitter.scaled(strength), max(50_000, head_copies))


def _auto(effort: Effort, data: Survey, regions: Regions) -> list[Lesson]:
    """Frozen trunks see the whole image. Fine-tuned ones look closer where objects are small and central."""
    count = len(data.shapes)
    zoom = round(min(max(0.8 / data.core, 1), 2), 2)
    # Few large images leave time for more pixels.
    detail = min(max(1, min(data.side / 128, (1200 / count) ** 0.5)), 1.75)
    length = min(max((count / 400) ** 0.5, 0.25), max(1, (count / 1500) ** 0.5))

    def frozen(name: str, size: int) -> Lesson:
        return Lesson(TrunkSpec(name=name, size=round(size * detail / 16) * 16, frozen=True, regions=regions))

    def tuned(name: str, size: int, stages: int | None, steps: int, rate: float) -> Lesson:
        return Lesson(
            TrunkSpec(name=name, size=size, zoom=zoom, stages=stages, regions=regions), int(steps * length), 32, rate
        )

    if effort == "quick":
        # Pooling takes its time by the image. What a small set saves there buys the better trunk, or more steps.
        if count <= 300:
            return [frozen(DINO, 112), tuned(RESNET, 96, 4, 200, 1.5e-3)]
        lesson = tuned(RESNET, 96, 4, max(125, 270 - count // 7), 1.5e-3)
        return [frozen(CONVNEXT, 128), replace(lesson, finish=count <= 600)]
    longer, size = (1, 96) if effort == "standard" else (3, 128)
    return [
        frozen(DINO, size + 16),
        tuned(RESNET, size, 4, 480 * longer, 1.5e-3),
        tuned(CONVNEXT, size, None, 560 * longer, 4e-4),
    ]


def recipe(
    backbone: str, effort: Effort, data: Survey, *, size: int | None, finetune: bool, regions: Regions, steerable: bool
) -> Recipe:
    if backbone in ("compact", "paper"):
        return _from_scratch(backbone, effort, data, size, steerable and backbone == "compact")
    steps = int({"quick": 150, "standard": 500, "thorough": 1500}[effort] * max(0.25, (len(data.shapes) / 1000) ** 0.5))
    if backbone == "auto":
        lessons = _auto(effort, data, regions)
        lessons = [
            replace(lesson, trunk=lesson.trunk.model_copy(update={"size": size} if size else {})) for lesson in lessons
        ]
    else:
        side = size or (min(data.side, 224) if backbone == "module" else min(max(96, data.side // 32 * 32), 160))
        rate = 1e-3 if backbone == "module" or "resne" in backbone else 3e-5 if backbone.startswith("vit_") else 3e-4
        lessons = [Lesson(TrunkSpec(name=backbone, size=side, regions=regions), steps, 32, rate)]
    for index, lesson in enumerate(lessons):
        if lesson.trunk.frozen or not finetune:
            trunk = lesson.trunk.model_copy(update={"frozen": True})
            lessons[index] = Lesson(trunk, steps // 2 if regions == "learned" and backbone != "module" else 0)
    widest = max(lesson.trunk.size * lesson.trunk.zoom for lesson in lessons)
    canvas = lessons[0].trunk.size if backbone == "module" else int(min(max(data.side, 32), widest))
    span = canvas if backbone == "module" else round(canvas / min(max(data.reach, 1), 1.1))
    jitter = Jitter(zoom=0.25, stretch=0.1, shift=min(0.06, data.wander), light=0.15)
    return Recipe(data.framing(canvas, span), lessons, jitter)
