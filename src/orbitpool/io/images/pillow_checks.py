"""Refuse a PNG, JPEG or other everyday file whose header declares more pixels than it holds.

Pillow would take the memory first, and it pads a PNG or JPEG whose data end early.
"""

import struct
import zlib
from pathlib import Path

from PIL import ImageFile

from orbitpool.io.images.picture import HARMLESS_BYTES, LZW_RATIO, check_holds, cut_short

# The most pixels that one byte can stand for. JPEG takes at least one bit for a block of 64 pixels, and run lengths
# go up to 255. WebP, AVIF and JPEG 2000 have no such bound.
PIXELS_PER_BYTE = {"JPEG": 512, "MPO": 512, "GIF": LZW_RATIO, "BMP": 128, "DIB": 128, "TGA": 64, "PPM": 8}
PNG_SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # For each colour type.
USUAL_PNG_RATIO = 8  # A PNG that is compressed more than this is suspect, and cheap to check by inflating it.


def _inflated_size(png: bytes) -> int:
    """The length of a PNG's pixel data, counted a piece at a time."""
    inflater, size, start = zlib.decompressobj(), 0, 8
    while start + 8 <= len(png):
        length, kind = struct.unpack_from(">I4s", png, start)
        pending = png[start + 8 : start + 8 + length] if kind == b"IDAT" else b""
        while kind == b"IDAT" and (piece := inflater.decompress(pending, HARMLESS_BYTES)):
            size, pending = size + len(piece), inflater.unconsumed_tail
        start += length + 12
    return size


def check_complete(path: Path, image: ImageFile.ImageFile) -> None:
    pixels = image.height * image.width
    if pixels <= HARMLESS_BYTES:
        return
    stored = path.stat().st_size
    if ratio := PIXELS_PER_BYTE.get(image.format or ""):
        ratio = min(ratio, 8) if image.tile[0][0] == "raw" else ratio
        check_holds((image.height, image.width), declared=pixels, stored=stored, ratio=ratio)
    elif image.format == "PNG" and pixels * len(image.getbands()) > USUAL_PNG_RATIO * stored:
        png = path.read_bytes()
        bits, colour_type = png[24:26]
        if 8 * _inflated_size(png) < pixels * bits * PNG_SAMPLES[colour_type]:
            raise cut_short(f"it holds fewer than the {image.height} × {image.width} pixels that it declares")
