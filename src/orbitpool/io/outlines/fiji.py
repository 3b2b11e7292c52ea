"""Fiji's and ImageJ's selections: one in a .roi file, or the ROI Manager's in a .zip."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi, roiread
from scipy.interpolate import CubicSpline

from orbitpool.errors import InputError
from orbitpool.io.outlines.shapes import UNNAMED, Shape, Sheet

AREAS = ROI_TYPE.POLYGON, ROI_TYPE.RECT, ROI_TYPE.OVAL, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED
_NUMBERING = re.compile(r"(^|[\s_-])\d[\d\s_-]*$")
_AUTOMATIC = re.compile(r"|roi|f\d+-c|[\da-f]{8}(-[\da-f]{4}){3}-?[\da-f]*", re.I)


def _without_number(name: str) -> str:
    return _NUMBERING.sub("", name) if _NUMBERING.search(name) else name.rstrip("0123456789")


def _class_of(roi: ImagejRoi, unnumbered: set[str]) -> str:
    """`CD4-12` is a CD4, and `cell12` a cell. A name that a program made up says nothing, but the group may.

    `unnumbered` holds the starts of names that occur twice, whose numbers must then be part of the class.
    """
    name = _without_number(roi.name)
    name = roi.name if name in unnumbered and not _AUTOMATIC.fullmatch(name) else name
    return name if not _AUTOMATIC.fullmatch(name) else f"group {roi.group}" if roi.group else UNNAMED


def _rounded_box(roi: ImagejRoi) -> np.ndarray:
    corner, size = np.array([roi.left, roi.top]), np.array([roi.right - roi.left, roi.bottom - roi.top])
    if roi.subpixelrect:
        corner, size = np.array([roi.xd, roi.yd]), np.array([roi.widthd, roi.heightd])
    arc = size if roi.roitype == ROI_TYPE.OVAL else size.clip(max=roi.rounded_rect_arc_size)
    angles = (np.arange(720) + 0.5) * np.pi / 360
    around = np.c_[np.cos(angles), np.sin(angles)]
    return corner + (size + np.sign(around) * (size - arc) + around * arc) / 2


def _rings(roi: ImagejRoi) -> list[np.ndarray]:
    if roi.roitype in (ROI_TYPE.RECT, ROI_TYPE.OVAL) and not roi.composite:
        return [_rounded_box(roi)]
    rings = [np.asarray(ring, float) for ring in roi.coordinates(multi=True)]
    if not roi.options & ROI_OPTIONS.SPLINE_FIT:
        return rings
    knots = np.r_[rings[0], rings[0][:1]]  # Only the spline's knots are stored.
    times = np.r_[0, np.sqrt(np.hypot(*np.diff(knots, axis=0).T)).clip(min=1e-3).cumsum()]
    return [CubicSpline(times, knots, bc_type="periodic")(np.linspace(0, times[-1], 30 * len(knots)))]


def read_fiji(path: Path, sheet: Sheet, slices: int, depth: int) -> None:
    """`depth` is how many of the image's `slices` each point in time has."""
    found = roiread(path)
    rois = found if isinstance(found, list) else [found]
    unnumbered = {_without_number(name) for name, count in Counter(roi.name for roi in rois).items() if count > 1}
    for roi in rois:
        if roi.roitype not in AREAS or roi.subtype in (ROI_SUBTYPE.TEXT, ROI_SUBTYPE.IMAGE):
            sheet.skipped.append(f"{(roi.subtype or roi.roitype).name.lower()} {roi.name!r}")
            continue
        plane = roi.position - 1 if roi.position else None
        if roi.z_position or roi.t_position:
            plane = max(roi.t_position - 1, 0) * depth + max(roi.z_position - 1, 0)
        try:
            area = sheet.filled(_rings(roi))
        except NotImplementedError:
            raise InputError(f"{roi.name!r} has Bézier curves. In Fiji, use Edit > Selection > Interpolate") from None
        name = _class_of(roi, unnumbered)
        # In a single image, a position is only that of the channel that was drawn on.
        sheet.shapes.append(Shape(area, name, plane if slices > 1 else None, may_be_region=name == UNNAMED))
