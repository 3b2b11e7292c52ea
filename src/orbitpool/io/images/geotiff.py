"""What GeoTIFF and GDAL add to a TIFF: a georeference, and pixels that hold no data."""

import numpy as np
import tifffile

# The pixel scale, tie points, transformation, the three tags of the coordinate system, and a sensor's polynomials.
GEOREFERENCE_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)
GDAL_METADATA, GDAL_NODATA = 42112, 42113

ExtraTag = tuple[int, int, int, object, bool]


def is_geographic(page: tifffile.TiffPage) -> bool:
    return any(code in page.tags for code in (*GEOREFERENCE_TAGS, GDAL_METADATA, GDAL_NODATA))


def georeference(page: tifffile.TiffPage) -> list[ExtraTag]:
    """The tags that give a mask the same georeference as this page, as `extratags` for tifffile.

    GDAL's own tags are left out: the image's no-data value and statistics don't hold for its mask.
    """
    found: list[ExtraTag] = []
    for tag in filter(None, map(page.tags.get, GEOREFERENCE_TAGS)):
        value: object
        if tag.dtype == tifffile.DATATYPE.ASCII:  # Other tags point into this text, so its bytes must stay in place.
            page.parent.filehandle.seek(tag.valueoffset)
            value = page.parent.filehandle.read(tag.count)
        else:
            value = np.ravel(tag.value).tolist()
        found.append((tag.code, tag.dtype, tag.count, value, True))
    return found


def no_data_value(page: tifffile.TiffPage, dtype: np.dtype) -> np.generic | None:
    """The no-data value that the page declares, if pixels of this dtype can have it."""
    try:
        value = float(page.tags.valueof(GDAL_NODATA, "").replace(",", "."))
    except ValueError:
        return None
    if dtype.kind == "f":
        return dtype.type(np.clip(value, np.finfo(dtype).min, np.finfo(dtype).max) if np.isfinite(value) else value)
    fits = dtype.kind in "iu" and value.is_integer() and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
    return dtype.type(value) if fits else None


def without_data(pixels: np.ndarray, value: np.generic, *, alpha: bool) -> np.ndarray:
    """Where (..., band) pixels have the no-data value.

    In 8-bit colour every band must have it, since a dark or saturated pixel often reaches 0 or 255 in one band.
    """
    bands = pixels[..., :-1] if alpha else pixels
    if pixels.dtype == np.uint8 and bands.shape[-1] in (3, 4):
        return (bands == value).all(-1, keepdims=True)
    return pixels == value


def may_be_sparse(page: tifffile.TiffPage) -> bool:
    """Whether the writer leaves out empty tiles on purpose, as GDAL and Philips' scanners do.

    Without a georeference, GDAL's files are known by their having a sample format and naming no software.
    """
    return is_geographic(page) or page.is_philips or ("SampleFormat" in page.tags and "Software" not in page.tags)
