"""The backbones by name."""

from typing import TYPE_CHECKING, TypeVar

from torch import nn

from orbitpool.discovery import import_every_module
from orbitpool.errors import InputError

if TYPE_CHECKING:
    from orbitpool.backbones.base import Backbone

B = TypeVar("B", bound="type[Backbone]")
_BACKBONES: "dict[str, type[Backbone]]" = {}


def _registered() -> "dict[str, type[Backbone]]":
    import_every_module("orbitpool.backbones")
    return _BACKBONES


def register_backbone(backbone: B) -> B:
    """A class decorator that makes `backbone.name` usable wherever a backbone is chosen, and in `load`."""
    other = _BACKBONES.get(backbone.name)
    # A class may take its own place, as when a notebook's cell is run again.
    if other is not None and (other.__module__, other.__qualname__) != (backbone.__module__, backbone.__qualname__):
        raise ValueError(f"The backbone name {backbone.name!r} is taken, by {other.__module__}.{other.__qualname__}.")
    _BACKBONES[backbone.name] = backbone
    return backbone


def backbone_names() -> list[str]:
    """The names that `backbone=` takes, apart from those of timm's models."""
    return sorted(name for name, backbone in _registered().items() if backbone.chosen_by_name)


def find_backbone(given: str | nn.Module) -> "Backbone":
    if isinstance(given, str) and given in backbone_names():
        return _BACKBONES[given](given)
    for backbone in _registered().values():
        if backbone.accepts(given):
            return backbone(given)
    raise InputError(
        f"The backbone must be {', '.join(backbone_names())} or a timm model's name, not {given!r}. "
        "One from another package is known once that package has been imported."
    )
