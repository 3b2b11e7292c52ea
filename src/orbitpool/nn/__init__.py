"""Torch modules for use in your own networks and training loops."""

from orbitpool.nn.dense import DenseTIPool
from orbitpool.nn.paper import PaperNet
from orbitpool.nn.regions import RegionPool
from orbitpool.nn.ti_pool import TIPool

__all__ = ["DenseTIPool", "PaperNet", "RegionPool", "TIPool"]
