"""The georeference of a JPEG 2000 file, which the GeoJP2 format stores as a one-pixel GeoTIFF in a box of its own."""

import io
import uuid
from pathlib import Path
from typing import Any

import tifffile

from orbitpool.io.images.geotiff import georeference

GEOTIFF_BOX = uuid.UUID("b14bf8bd-083d-4b43-a5ae-8cd7d5a6ce03").bytes
SIGNATURE = b"\0\0\0\x0cjP  \r\n\x87\n"


def embedded_geotiff(path: Path) -> bytes | None:
    """The GeoTIFF inside a JPEG 2000 file; None for any file that has none."""
    with path.open("rb") as file:
        if file.read(len(SIGNATURE)) != SIGNATURE:
            return None
        end = len(SIGNATURE)
        while header := file.read(8):
            length = int.from_bytes(header[:4])
            length = int.from_bytes(file.read(8)) if length == 1 else length  # 1 announces a length of 64 bits.
            end += length
            if length < 8 or end > path.stat().st_size:  # A length of 0 marks the last box.
                return None
            if header[4:] == b"uuid" and file.read(16) == GEOTIFF_BOX:
                return file.read(end - file.tell())
            file.seek(end)
    return None


def geojp2_calibration(path: Path) -> dict[str, Any]:
    """The file's georeference as arguments for `tifffile.imwrite`, if it has one."""
    if (contents := embedded_geotiff(path)) is None:
        return {}
    with tifffile.TiffFile(io.BytesIO(contents)) as tiff:
        return {"extratags": georeference(tiff.pages.first)}
