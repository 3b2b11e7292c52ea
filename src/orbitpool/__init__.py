"""Image classifiers and segmenters whose answer doesn't change when the image is turned."""

import sys
from importlib import import_module

import lazy_loader

from orbitpool.version import VERSION

__version__ = VERSION

# The public names are listed in __init__.pyi. Each is imported on first use, so `--help` doesn't wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

if "torch" in sys.modules:  # A checkpoint that holds a Φ may be loaded before any of our names is used.
    import_module("orbitpool.transforms")
