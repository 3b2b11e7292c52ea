"""What computes a model's features. Each file here registers a backbone under the name that users give."""

from orbitpool.backbones.base import Backbone, Options, TrunkBackbone
from orbitpool.backbones.from_scratch import FromScratchBackbone
from orbitpool.backbones.registry import backbone_names, register_backbone
from orbitpool.training.image.plan import TrainingPlan, TrunkSchedule, TrunkSpec

__all__ = [
    "Backbone",
    "FromScratchBackbone",
    "Options",
    "TrainingPlan",
    "TrunkBackbone",
    "TrunkSchedule",
    "TrunkSpec",
    "backbone_names",
    "register_backbone",
]
