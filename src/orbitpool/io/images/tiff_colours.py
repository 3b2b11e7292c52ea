"""What a TIFF's photometric tag says about its values."""

from dataclasses import replace

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TiffPage

from orbitpool.io.images.geotiff import is_geographic
from orbitpool.io.images.picture import Picture, white_of


def needs_pillow(page: TiffPage) -> bool:
    """Whether Pillow must read this page: tifffile converts neither Lab nor YCbCr to RGB, except inside JPEG."""
    jpeg = page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG)
    return page.photometric in (PHOTOMETRIC.CIELAB, PHOTOMETRIC.YCBCR) and not jpeg


def is_tagged_colour_by_default(page: TiffPage) -> bool:
    """Whether this is what `tifffile.imwrite` makes of any three or four planes, be they colours or slices."""
    file, planar = page.parent, page.photometric == PHOTOMETRIC.RGB and page.axes.startswith("S")
    labelled = any("axes" in described for described in file.shaped_metadata or ()) if planar else False
    return planar and page.software.startswith("tifffile") and not labelled and not is_geographic(page)


def with_colours(picture: Picture, page: TiffPage) -> Picture:
    """The stored pixels with their palette, or converted from CMYK or from white-is-zero bits."""
    pixels, file = picture.pixels, page.parent
    if page.photometric == PHOTOMETRIC.PALETTE and pixels.shape[-1] == 1:
        levels = np.asarray(page.colormap).T
        palette = (levels >> (8 if levels.max() > 255 else 0)).astype(np.uint8)
        smooth_ramp = abs(np.diff(palette.astype(int), axis=0)).mean() < 8
        return replace(picture, palette=palette, tinted=bool(file.is_imagej and smooth_ramp))
    if page.photometric == PHOTOMETRIC.SEPARATED and pixels.shape[-1] == 4:
        white = white_of(pixels.dtype)
        colours = (white - pixels[..., :3]) * (1 - pixels[..., 3:] / white)
        return replace(picture, pixels=(colours if white == 1 else colours.round()).astype(pixels.dtype))
    if page.photometric == PHOTOMETRIC.MINISWHITE and pixels.dtype == bool and not file.is_shaped:
        return replace(picture, pixels=~pixels)
    return picture
