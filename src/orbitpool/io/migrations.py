"""Each function changes the header of one released format, in place, into that of the next.

They spell out what the defaults were at the time, and so never import today's.
"""

from collections.abc import Callable

from orbitpool.io.tensor_file import Metadata

_IDENTITY = {"name": "rotations(1)", "members": [[False, 0, []]]}
_TURNS_AND_FLIPS = {
    "name": "rotations(4) * flips()",
    "members": [[mirror, quarters, []] for mirror in (False, True) for quarters in range(4)],
}


def _from_format_1(header: Metadata) -> None:
    """Format 1 left Φ out where it was the default."""
    settings, fitted = header["settings"], header["fitted"]
    defaults = {"transforms": _TURNS_AND_FLIPS if header["kind"].startswith("TIPool") else _IDENTITY}
    if "parts" in fitted:
        defaults["augment"] = _IDENTITY
    if header["kind"] != "PatchCodes":
        for name, default in defaults.items():
            fitted[name] = settings[name]["transforms"] if settings.get(name) else default


MIGRATIONS: dict[int, Callable[[Metadata], None]] = {1: _from_format_1}
