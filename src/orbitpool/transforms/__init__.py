"""Transformation sets, and the resampling behind them."""

from torch.serialization import add_safe_globals

from orbitpool.transforms.families import custom, flips, rotations, scales, shifts
from orbitpool.transforms.members import Custom, Member, Turn, Warp
from orbitpool.transforms.sets import TransformSet

__all__ = ["Member", "TransformSet", "custom", "flips", "rotations", "scales", "shifts"]

# These hold only data, so `torch.load` may rebuild them, as it must for a Lightning checkpoint's hyperparameters.
add_safe_globals([TransformSet, Member, Turn, Warp, Custom])
