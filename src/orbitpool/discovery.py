"""Backbones and estimators register themselves when their file is imported, so no list of them is kept."""

import pkgutil
from functools import cache
from importlib import import_module


@cache
def import_every_module(package: str) -> None:
    for module in pkgutil.iter_modules(import_module(package).__path__):
        import_module(f"{package}.{module.name}")
