"""What Pillow opens: PNG, JPEG and the other everyday formats."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageSequence

from orbitpool.io.images.geojp2 import geojp2_calibration
from orbitpool.io.images.picture import Picture, check_size, upright
from orbitpool.io.images.pillow_checks import check_complete


def _current_frame(image: Image.Image) -> Picture:
    """The current frame, with opacity from a transparent palette entry or colour key if it has one."""
    keyed = image.mode == "PA" or (image.mode in ("P", "L", "RGB") and "transparency" in image.info)
    opacity = np.asarray(image.convert("RGBA"))[None, ..., 3:] if keyed else None
    if image.mode in ("CMYK", "YCbCr", "LAB", "PA"):
        image = image.convert("RGB")
    pixels, palette = np.atleast_3d(np.array(image))[None], None
    if image.mode == "P":
        colours = np.array(image.getpalette(), np.uint8).reshape(-1, 3)
        palette = np.pad(colours, ((0, 256 - len(colours)), (0, 0)))
    elif image.mode == "1":
        pixels = pixels.view(np.uint8) > 0  # Pillow's True is the byte 255.
    return Picture(pixels, palette, image.mode in ("RGBA", "LA"), opacity=opacity)


def _upright(picture: Picture, image: Image.Image) -> Picture:
    """Call this after the pixels are loaded: Pillow turns a TIFF itself as it loads, and then drops the tag."""
    return upright(picture, image.getexif().get(ExifTags.Base.Orientation, 1))


def from_pillow(image: Image.Image) -> Picture:
    """The present frame of an image in memory, upright as its file would be."""
    return _upright(_current_frame(image), image)


def _high_depth_avif(data: bytes) -> Picture | None:
    """An AVIF of 10 or 12 bits. Two bits of the codec's configuration box tell the depth."""
    flags = data[data.index(b"av1C") + 6]
    if not flags & 0x40:
        return None
    from imagecodecs import avif_decode

    pixels = np.atleast_3d(avif_decode(data))[None]
    alpha = pixels.shape[-1] in (2, 4)
    white = 2 ** (12 if flags & 0x20 else 10) - 1
    return Picture(pixels, alpha=alpha, opaque=white if alpha and pixels[..., -1].any() else None)


def _high_depth_values(path: Path, image: Any) -> np.ndarray | None:
    """The stored values of a file that Pillow would cut to 8 bits or rescale."""
    if image.format == "PNG" and image.mode in ("RGB", "RGBA") and "16" in str(image.tile[0][3]):
        from imagecodecs import png_decode

        return png_decode(path.read_bytes())
    if image.format == "JPEG2000" and image.mode in ("RGB", "RGBA", "I;16"):
        from imagecodecs import jpeg2k_decode

        return np.atleast_3d(jpeg2k_decode(path.read_bytes()))
    if image.format == "PPM" and image.tile[0][0] == "ppm" and image.tile[0][3][-1] > 255:
        values = np.fromfile(path, ">u2", offset=image.tile[0][2])
        return values.astype(np.uint16).reshape(image.height, image.width, len(image.getbands()))
    return None


def read_pillow(path: Path) -> Picture:
    with Image.open(path) as image:
        frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)  # A camera's other frames are previews.
        check_size((frames, image.height, image.width, 4 if frames > 1 else len(image.getbands())), frames)
        check_complete(path, image)
        if frames > 1:
            stack = np.stack([np.asarray(frame.convert("RGBA")) for frame in ImageSequence.Iterator(image)])
            picture = Picture(stack[..., :3], opacity=stack[..., 3:])
        elif image.format == "AVIF" and (avif := _high_depth_avif(path.read_bytes())):
            picture = avif
        elif (deep := _high_depth_values(path, image)) is not None:
            picture = Picture(deep[None], alpha=deep.shape[-1] in (2, 4))
        else:
            picture = _current_frame(image)
            if image.mode.startswith("I"):  # These formats hold 16 bits at most.
                picture = replace(picture, pixels=picture.pixels.astype(np.uint16))
        if image.format == "JPEG2000":
            picture = replace(picture, calibration=geojp2_calibration(path))
        return _upright(picture, image)
