"""`patches`: k-means codes of small patches under learned regions. `RegionPoolClassifier` has all its settings."""

from collections.abc import Sequence

from torch import nn

from orbitpool.backbones.base import Backbone, BackboneRecord, Options
from orbitpool.backbones.registry import register_backbone
from orbitpool.data.preprocessing import Framing
from orbitpool.runtime.run import Run
from orbitpool.training.labelled import LabelledImages, TrainedModel
from orbitpool.training.regions.pipeline import RegionRecord, RegionSettings, train_regions
from orbitpool.transforms import TransformSet, rotations

DICTIONARY_SIZES = {"quick": 200, "standard": 800, "thorough": 1600}


@register_backbone
class PatchBackbone(Backbone):
    name = "patches"

    def train(self, data: LabelledImages, options: Options, run: Run) -> tuple[TrainedModel, BackboneRecord]:
        settings = RegionSettings(
            n_codes=DICTIONARY_SIZES[options.effort],
            transforms=options.transforms,
            augment=rotations(1),
            image_size=options.image_size,
        )
        model, record = train_regions(data, settings, run)
        return model, BackboneRecord(details=record.model_dump(mode="json"))

    def rebuild(self, record: BackboneRecord, framing: Framing, transforms: TransformSet) -> Sequence[nn.Module]:
        return RegionRecord(**record.details).build_pools(framing, transforms, None)
