"""Whether a TIFF's band that is tagged as alpha is opacity. GDAL gives that tag to near-infrared too."""

from dataclasses import dataclass

import numpy as np

from orbitpool.io.images.picture import Parts

OPAQUE_VALUES = (1, 255, 2**12 - 1, 2**15 - 1, 2**16 - 1)  # What programs write for an opaque pixel.
MIN_EXTREME_SHARE = 0.1  # True opacity has at least this share of pixels that are fully clear or fully opaque.


@dataclass(frozen=True)
class Alpha:
    """The verdict on a band that is tagged as alpha."""

    is_opacity: bool
    top: float = 0
    """The band's largest value."""


def judge_alpha(parts: Parts, *, geographic: bool) -> Alpha:
    """Decide whether the last channel is opacity, from its values in the whole image."""
    total = clear = at_top = 0
    top, bottom, blank = 0.0, np.inf, True
    for part in parts():
        band = part[..., -1]
        if (highest := float(band.max())) > top:
            top, at_top = highest, 0
        total, clear, at_top = total + band.size, clear + int((band == 0).sum()), at_top + int((band == top).sum())
        bottom, blank = min(bottom, float(band.min())), blank and not part.any()
    opaque = at_top if top in OPAQUE_VALUES else 0
    if not geographic:
        return Alpha(top == bottom or clear + opaque >= MIN_EXTREME_SHARE * total, top)
    if clear == total:  # A blank tile keeps its band, which `PixelFormat` drops if the other images have none.
        return Alpha(not blank)
    return Alpha(opaque > (total - clear) / 2, top)
