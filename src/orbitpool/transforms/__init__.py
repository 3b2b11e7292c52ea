"""Transformation sets, and the resampling behind them."""

from orbitpool.transforms.families import custom, flips, rotations, scales, shifts
from orbitpool.transforms.members import Member
from orbitpool.transforms.sets import TransformSet

__all__ = ["Member", "TransformSet", "custom", "flips", "rotations", "scales", "shifts"]
