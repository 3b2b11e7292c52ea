"""How large an image's pixels are, and where on a map they lie, from its `Picture.calibration`."""

from typing import Any, NamedTuple

import numpy as np

MICROMETRES = {"nm": 1e-3, "å": 1e-4, "mm": 1e3, "cm": 1e4, "m": 1e6, "in": 25_400, "inch": 25_400}
MICROMETRES |= dict.fromkeys(["um", "μm", "\\u00b5m", "\\u03bcm", "micron", "microns", "micrometer"], 1)
MICROMETRES |= {"angstrom": 1e-4, "nanometer": 1e-3, "millimeter": 1e3, "centimeter": 1e4, "meter": 1e6}
LEAST_DOTS_AN_INCH = 400  # Cameras and drawing programs write 72 to 350, whatever the picture shows.
PIXEL_SCALE, TIE_POINTS, TRANSFORMATION, GEO_KEYS = 33550, 33922, 34264, 34735
MODEL_TYPE, RASTER_TYPE, GEOGRAPHIC_SYSTEM, PROJECTED_SYSTEM, LINEAR_UNIT = 1024, 1025, 2048, 3072, 3076
METRES = {9001: 1, 9002: 0.3048, 9003: 1200 / 3937}
USER_DEFINED, WEB_MERCATOR = 32767, 3857


class PixelSize(NamedTuple):
    height: float
    width: float
    unit: str


class MapPlace(NamedTuple):
    matrix: np.ndarray
    """(3, 3), from (x, y, 1) in pixels from the image's top left corner to the map's coordinates."""
    epsg: int | None
    metres: float | None
    """The length of the map's unit, unless that is a degree or varies over the map."""

    def on_map(self, points: np.ndarray) -> np.ndarray:
        return points @ self.matrix[:2, :2].T + self.matrix[:2, 2]

    def in_pixels(self, points: np.ndarray) -> np.ndarray:
        return (points - self.matrix[:2, 2]) @ np.linalg.inv(self.matrix[:2, :2]).T


def map_place(calibration: dict[str, Any]) -> MapPlace | None:
    tags = {tag[0]: tag[3] for tag in calibration.get("extratags", ())}
    if TRANSFORMATION in tags:
        matrix = np.reshape(tags[TRANSFORMATION], (4, 4))[np.ix_([0, 1, 3], [0, 1, 3])]
    elif PIXEL_SCALE in tags and TIE_POINTS in tags:
        (across, down, *_), (column, row, _, x, y, *_) = tags[PIXEL_SCALE], tags[TIE_POINTS]
        matrix = np.array([[across, 0, x - column * across], [0, -down, y + row * down], [0, 0, 1]])
    else:
        return None
    keys = {key: value for key, _, _, value in np.reshape(tags.get(GEO_KEYS, []), (-1, 4))[1:].tolist()}
    if keys.get(RASTER_TYPE) == 2:  # The tags place the first pixel's centre, not its corner.
        matrix[:2, 2] -= matrix[:2, :2].sum(1) / 2
    in_degrees = keys.get(MODEL_TYPE) == 2
    epsg = keys.get(GEOGRAPHIC_SYSTEM if in_degrees else PROJECTED_SYSTEM, USER_DEFINED)
    metres = None if in_degrees or epsg == WEB_MERCATOR else METRES.get(keys.get(LINEAR_UNIT, 0))
    return MapPlace(matrix, None if epsg == USER_DEFINED else epsg, metres)


def pixel_size(calibration: dict[str, Any]) -> PixelSize | None:
    """In metres for a map, and otherwise in micrometres, so that the files of one study can be compared."""
    if place := map_place(calibration):
        width, height = (np.hypot(*place.matrix[:2, :2]) * (place.metres or 0)).tolist()
        return PixelSize(height, width, "m") if place.metres else None
    described = calibration.get("metadata", {})
    if "PhysicalSizeX" in described and "PhysicalSizeY" in described:
        lengths = [float(described[f"PhysicalSize{axis}"]) for axis in "YX"]
        units = [described.get(f"PhysicalSize{axis}Unit", "um") for axis in "YX"]
    elif "resolution" in calibration:
        lengths = [denominator / numerator for numerator, denominator in calibration["resolution"][::-1]]
        unit = described.get("unit") or {2: "inch", 3: "cm"}.get(calibration["resolutionunit"], "")
        units = [described.get("yunit", unit), unit]
        named = "unit" in described and unit != "inch"  # ImageJ takes over a camera's dots as inches.
        if not named and lengths[0] * MICROMETRES.get(unit, 0) > MICROMETRES["inch"] / LEAST_DOTS_AN_INCH:
            return None
    else:
        return None
    height, width = (length * MICROMETRES.get(str(u).casefold(), 0) for length, u in zip(lengths, units, strict=True))
    return PixelSize(height, width, "um") if height > 0 and width > 0 else None
