"""What a model predicts. A target owns its encoding, stratifying, loss, activation and metrics."""

from orbitpool.targets.base import DenseTarget, Headline, Scores, Target
from orbitpool.targets.image import ImageTarget

__all__ = ["DenseTarget", "Headline", "ImageTarget", "Scores", "Target"]
