"""A TIFF's pixel size and georeference, which its masks and probability maps inherit."""

from typing import Any

import tifffile

from orbitpool.io.images.geotiff import georeference

IMAGEJ_KEYS = ("unit", "yunit", "zunit", "tunit", "spacing", "finterval", "fps", "xorigin", "yorigin", "zorigin")
OME_PREFIXES = ("PhysicalSize", "TimeIncrement")


def _as_imagej_writes(value: object) -> object:
    """Escape characters such as µ as ImageJ does, since a TIFF's description is ASCII."""
    if not isinstance(value, str):
        return value
    return "".join(character if character.isascii() else f"\\u{ord(character):04X}" for character in value)


def _resolution(page: tifffile.TiffPage, transposed: bool) -> dict[str, Any]:
    fractions = page.tags.valueof("XResolution"), page.tags.valueof("YResolution")
    if not all(isinstance(fraction, tuple) and len(fraction) == 2 and all(fraction) for fraction in fractions):
        return {}
    return {"resolution": fractions[::-1] if transposed else fractions, "resolutionunit": page.resolutionunit}


def calibration_of(page: tifffile.TiffPage, ome: dict[str, str] | None, *, transposed: bool) -> dict[str, Any]:
    """The page's pixel size and georeference, as arguments for `tifffile.imwrite`.

    `ome` holds the attributes of an OME-TIFF's Pixels element. `transposed` says that the upright image has the
    stored width as its height.
    """
    found = _resolution(page, transposed)
    if tags := georeference(page):
        found["extratags"] = tags
    if ome is not None:
        swap = str.maketrans("XY", "YX") if transposed else {}
        sizes = {key.translate(swap): value for key, value in ome.items() if key.startswith(OME_PREFIXES)}
        return found | {"ome": True, "metadata": sizes}
    if described := page.parent.imagej_metadata:
        kept = {key: _as_imagej_writes(described[key]) for key in IMAGEJ_KEYS if key in described}
        return found | {"imagej": True, "metadata": kept}
    return found
