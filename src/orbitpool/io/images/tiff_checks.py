"""Refuse a TIFF that lacks part of its pixels, before memory is taken for them.

tifffile is forgiving: it ends a stack where the file ends, and puts zeros in place of missing tiles and planes.
"""

import math
import struct
from pathlib import Path

import tifffile
from tifffile import COMPRESSION, TiffFile, TiffFrame, TiffPage, TiffPageSeries

from orbitpool.errors import InputError
from orbitpool.io.images.geotiff import GDAL_NODATA, GEOREFERENCE_TAGS, may_be_sparse
from orbitpool.io.images.picture import DEFLATE_RATIO, LZW_RATIO, MAX_SLICES, check_holds, cut_short

# The most bytes that one stored byte can stand for. Other codecs have no such bound.
BEST_RATIOS: dict[int, int] = {
    COMPRESSION.NONE: 1,
    COMPRESSION.PACKBITS: 64,
    COMPRESSION.ADOBE_DEFLATE: DEFLATE_RATIO,
    COMPRESSION.DEFLATE: DEFLATE_RATIO,
    COMPRESSION.LZW: LZW_RATIO,
    COMPRESSION.JPEG: 2**12,
    COMPRESSION.LZMA: 2**13,
    COMPRESSION.ZSTD: 2**16,
}
TRIAL_BYTES = 2**24  # A page smaller than this is simply decoded, without a trial on its first strip or tile.
# The description, the palette, and the places and lengths of strips and tiles.
NEEDED_TAGS = {270, 320, 273, 279, 324, 325, GDAL_NODATA, *GEOREFERENCE_TAGS}


def _number_at(file: TiffFile, offset: int, layout: str) -> int | None:
    file.filehandle.seek(offset)
    data = file.filehandle.read(struct.calcsize(layout))
    return struct.unpack(layout, data)[0] if len(data) == struct.calcsize(layout) else None


def check_directories(file: TiffFile) -> None:
    """Refuse a TIFF whose chain of pages breaks off, or whose first page has lost the values of needed tags."""
    if not file.pages:
        raise cut_short("it has no pages")
    try:
        file.pages[MAX_SLICES]
    except IndexError:
        pass
    else:
        raise InputError(f"it has more pages than the limit of {MAX_SLICES:,}. Split it")
    layout, first, end = file.tiff, file.pages.first, file.pages.next_page_offset
    if end is not None and not file.is_scanimage and _number_at(file, end, layout.offsetformat) != 0:
        raise cut_short(f"it breaks off after page {len(file.pages)}")
    count = _number_at(file, first.offset, layout.tagnoformat) or 0
    if count > len(first.tags):  # tifffile drops a tag whose value lies past the end of the file.
        start = first.offset + layout.tagnosize
        codes = {_number_at(file, start + k * layout.tagsize, file.byteorder + "H") for k in range(count)}
        if any(code not in first.tags for code in NEEDED_TAGS & codes):
            raise cut_short("part of its header is missing")


def check_members(folder: Path, names: list[str]) -> None:
    """Check the other files of a multi-file image one by one, so that a damaged one is named."""
    for name in names:
        try:
            with TiffFile(folder / name, _multifile=False) as file:
                check_directories(file)
                for page in file.pages:
                    _check_page(page)
        except (InputError, ValueError, struct.error) as error:
            raise InputError(f"part of it is in {name}, which is cut short or damaged. Copy it again") from error


def _stored_bytes(page: TiffPage, values: int) -> float:
    """The size of this many values before compression, where colour may be kept at a lower resolution."""
    subsampled = page.photometric == tifffile.PHOTOMETRIC.YCBCR
    bits = page.bitspersample if isinstance(page.bitspersample, int) else min(page.bitspersample)
    return values * bits / 8 / (3 if subsampled else 1)


def _try_first_segment(page: TiffPage) -> None:
    """Decompress one strip or tile to its true size, which shows a false header before the image is allocated."""
    if page.compression not in BEST_RATIOS or page.compression == COMPRESSION.JPEG:
        next(page.segments(maxworkers=1))  # These codecs store their own size, so a false one fails to decode.
    elif page.databytecounts[0] and page.fillorder == 1:
        page.parent.filehandle.seek(page.dataoffsets[0])
        data = tifffile.TIFF.DECOMPRESSORS[page.compression](page.parent.filehandle.read(page.databytecounts[0]))
        rows = min(page.tilelength or page.rowsperstrip, page.imagelength)
        columns = min(page.tilewidth or page.imagewidth, page.imagewidth)
        if len(data) < _stored_bytes(page, rows * columns):
            raise cut_short(f"it holds fewer than the {page.imagelength} × {page.imagewidth} pixels that it declares")


def _check_page(page: TiffPage | TiffFrame) -> None:
    key, size = page.keyframe, page.parent.filehandle.size
    assert key is not None
    if key.is_contiguous and page.dataoffsets[0]:  # Some writers get the lengths of uncompressed strips wrong.
        if page.dataoffsets[0] + _stored_bytes(key, key.size) > size:
            raise cut_short("its pixels run past the end of the file")
        return
    kind, expected = "tiles" if key.is_tiled else "strips", math.prod(key.chunked)
    segments = list(zip(page.dataoffsets, page.databytecounts, strict=False))[:expected]
    present = [(offset, length) for offset, length in segments if offset and length and offset + length <= size]
    empty = segments.count((0, 0)) if len(present) < expected and may_be_sparse(key) else 0
    if len(present) + empty < expected:
        raise cut_short(f"it has only {len(present):,} of its {expected:,} {kind}")
    # Tiles are all of one size, but the last strip of a plane can be as short as one row.
    values = math.prod(key.chunks) * (len(present) if key.is_tiled else max(0, len(present) - key.shaped[0]))
    declared = _stored_bytes(key, values if empty else max(values, key.size))
    stored = sum(length for _, length in present)
    check_holds(key.shape, declared=declared, stored=stored, ratio=BEST_RATIOS.get(key.compression, math.inf))
    if page is key and declared > max(TRIAL_BYTES, 2 * stored):
        _try_first_segment(key)


def check_series(series: TiffPageSeries) -> None:
    """Refuse a series unless every plane, and every strip or tile of it, is in the file."""
    key, pages = series.keyframe, series._pages  # The public list makes up pages for a stack stored in one piece.
    expected, present = max(1, series.size // key.size), [page for page in pages if page is not None]
    if len(pages) == 1 and expected > 1 and series.dataoffset is not None:
        held = (key.parent.filehandle.size - series.dataoffset) // key.nbytes
    else:
        held = len(present)
    described = {} if series.kind == "ome" else key.parent.imagej_metadata or {}
    declared = max(described.get("images", 1), described.get("slices", 1) * described.get("frames", 1))
    if declared > expected * key.samplesperpixel:
        held, expected = min(held, expected), declared
    if held < expected:
        raise cut_short(f"it has only {held:,} of its {expected:,} planes")
    for page in present:
        _check_page(page)
