"""Each function changes the header of one released format, in place, into that of the next.

They spell out what the defaults were at the time, and so never import today's.
"""

from collections.abc import Callable

from orbitpool.io.models.tensor_file import Metadata

_IDENTITY = {"name": "rotations(1)", "members": [[False, 0, []]]}
_TURNS_AND_FLIPS = {
    "name": "rotations(4) * flips()",
    "members": [[mirror, quarters, []] for mirror in (False, True) for quarters in range(4)],
}


def _target_of_format_1(fitted: Metadata) -> Metadata:
    """The target's record. Format 1 kept its fields among the others, and didn't record the masks' background."""
    classes, counts = fitted.pop("classes"), fitted.pop("counts")
    fitted["description"] = {"task": "masks" if "masks" in fitted else "classes", "classes": classes, "counts": counts}
    if (style := fitted.pop("masks", None)) is None:
        return {"names": classes, "dtype": fitted.pop("dtype"), "counts": counts}
    from orbitpool.io.masks.backgrounds import background_from_counts
    from orbitpool.io.masks.style import MaskStyle

    return {"style": style, "counts": counts, "background": background_from_counts(counts, MaskStyle(**style))}


def _from_format_1(header: Metadata) -> None:
    kind, settings, fitted = header["kind"], header["settings"], header["fitted"]
    if kind == "PatchCodes":
        return
    fitted["target"] = _target_of_format_1(fitted)
    defaults = {"transforms": _TURNS_AND_FLIPS if kind.startswith("TIPool") else _IDENTITY}
    if "parts" in fitted:
        defaults["augment"] = _IDENTITY
    for name, default in defaults.items():  # Format 1 left a set out where it was the default.
        fitted[name] = settings[name]["transforms"] if settings.get(name) else default
    if kind == "TIPoolClassifier" and "parts" in fitted:  # Its backbone is `patches`.
        own = "parts", "augment", "penalties", "objective", "iterations", "cv_results"
        fitted["details"] = {name: fitted.pop(name) for name in own if name in fitted}


MIGRATIONS: dict[int, Callable[[Metadata], None]] = {1: _from_format_1}
