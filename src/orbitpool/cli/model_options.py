"""The options of `orbitpool train` that describe the model, and the estimator that they make."""

from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Option

from orbitpool.cli.options import numbers, refuse_unused

if TYPE_CHECKING:
    from orbitpool.estimators.predictor import Predictor
    from orbitpool.transforms import TransformSet


class Effort(StrEnum):
    quick = "quick"
    standard = "standard"
    thorough = "thorough"


class Regions(StrEnum):
    rings = "rings"
    average = "average"
    learned = "learned"


@dataclass(frozen=True)
class Transformations:
    """The set Φ."""

    rotations: Annotated[int, Option(help="How many angles to pool over; 1 for none.")] = 4
    max_angle: Annotated[float | None, Option(help="Spread the angles from minus to plus this, not all round.")] = None
    flips: Annotated[bool, Option(help="Also pool over the mirror image. Wrong for handed objects.")] = True
    scales: Annotated[str | None, Option(help="Magnifications to pool over, such as 0.7,1,1.4.")] = None

    def members(self) -> "TransformSet":
        import orbitpool as op

        transforms = op.rotations(self.rotations, max_angle=self.max_angle)
        transforms = transforms * op.flips() if self.flips else transforms
        return transforms * op.scales(*numbers(self.scales, float, "--scales")) if self.scales else transforms


@dataclass(frozen=True)
class ModelOptions:
    task: Annotated[str | None, Option(help="What to predict.  [default: classes, or with --masks, masks]")] = None
    instances: Annotated[
        bool, Option("--instances", help="With --masks: tell touching objects apart, and number each.")
    ] = False
    backbone: Annotated[
        str, Option(help="auto (pretrained), compact (no download), paper, patches or a timm name.")
    ] = "auto"
    effort: Annotated[Effort, Option(help="How much work to do.")] = Effort.standard
    finetune: Annotated[bool, Option(help="Train pretrained weights further.")] = True
    regions: Annotated[
        Regions | None, Option(help="How a pretrained trunk is pooled over space.  [default: rings]")
    ] = None
    codes: Annotated[int | None, Option(help="The dictionary's size for --backbone patches.")] = None
    image_size: Annotated[int | None, Option(help="The side, in pixels, that a classifier works at.")] = None
    unlabelled: Annotated[str | None, Option(help="The mask value, or R,G,B, of pixels to leave out.")] = None
    threshold: Annotated[float | None, Option(help="Take mask values from this up as foreground.")] = None
    classes: Annotated[int | None, Option(help="Confirm how many classes the masks hold.")] = None

    def estimator(self, *, with_masks: bool, **shared: object) -> "Predictor":
        """`shared` holds the settings that come from other groups of options."""
        import orbitpool as op
        from orbitpool.backbones.patches import DICTIONARY_SIZES
        from orbitpool.backbones.registry import find_backbone
        from orbitpool.estimators.loading import estimator_for_task

        refuse_unused(f"--task {self.task}", {"--instances": self.instances and self.task not in (None, "objects")})
        implied = "objects" if self.instances else "masks" if with_masks else "classes"
        estimator = estimator_for_task(self.task or implied)
        settings = shared | {"effort": self.effort.value}
        for_masks = {"--unlabelled": self.unlabelled, "--threshold": self.threshold, "--classes": self.classes}
        for_pretrained = {"--regions": self.regions, "--no-finetune": not self.finetune}
        if estimator.dense:
            others = {"--codes": self.codes, "--image-size": self.image_size, "--projection": shared.get("projection")}
            refuse_unused(
                "a segmenter", for_pretrained | others | {"--backbone": self.backbone not in ("auto", "compact")}
            )
            skipped = self.unlabelled and numbers(self.unlabelled, float, "--unlabelled")
            if estimator is op.TIPoolInstanceSegmenter:
                for_classes = {"--threshold": self.threshold, "--classes": self.classes}
                refuse_unused("--instances", for_classes | {"--background": "background" in shared})
                return estimator(**settings, unlabelled=skipped)
            return estimator(**settings, unlabelled=skipped, threshold=self.threshold, n_classes=self.classes)
        if estimator is op.TIPoolClassifier and self.backbone == "patches":
            # This class has the dictionary's size as a setting, and its regions can be transferred.
            refuse_unused(
                "--backbone patches", for_masks | for_pretrained | {"--regions": self.regions not in (None, "learned")}
            )
            codes = DICTIONARY_SIZES[self.effort.value] if self.codes is None else self.codes
            return op.RegionPoolClassifier(codes, image_size=self.image_size).set_params(**shared)
        unused = (
            for_masks | {"--codes": self.codes} | ({} if find_backbone(self.backbone).pretrained else for_pretrained)
        )
        refuse_unused(f"--backbone {self.backbone}", unused)
        regions = (self.regions or Regions.rings).value
        return estimator(
            **settings, backbone=self.backbone, finetune=self.finetune, regions=regions, image_size=self.image_size
        )
