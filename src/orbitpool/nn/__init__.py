"""Torch modules for use in your own networks and training loops."""

from orbitpool.nn.paper import PaperNet
from orbitpool.nn.ti_pool import TIPool

__all__ = ["PaperNet", "TIPool"]
