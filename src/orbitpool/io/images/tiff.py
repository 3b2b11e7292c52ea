"""TIFF files, read whole or a window at a time. Both ways give the same pixels."""

import math
import warnings
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from tifffile import TiffFile, TiffPageSeries

from orbitpool.io.images import geotiff, ome_tiff
from orbitpool.io.images.alpha import Alpha, judge_alpha
from orbitpool.io.images.axes import arrange, named_axes, time_and_depth, window_index
from orbitpool.io.images.calibration import calibration_of
from orbitpool.io.images.picture import Parts, Picture, check_size, cut_short, is_transposed, upright, white_of
from orbitpool.io.images.pillow import read_pillow
from orbitpool.io.images.tiff_checks import check_directories, check_members, check_series
from orbitpool.io.images.tiff_colours import is_tagged_colour_by_default, needs_pillow, with_colours

PREVIEWS = {"Thumbnail", "Label", "Macro"}  # The series that a slide scanner adds to its image.


class TiffImage:
    """The first image in a TIFF, at full resolution. Its files stay open until `files` is closed."""

    def __init__(self, path: Path, channel_axis: int | str | None, files: ExitStack, *, whole: bool) -> None:
        self.path, self._files = path, files
        file, ome = self._open()
        series, *others = file.series
        self.page = page = series.keyframe
        self._parts, axes, self.shape = [series], series.axes, series.shape
        others = [other for other in others if not other.keyframe.is_reduced and other.name not in PREVIEWS]
        masks = [other for other in others if other.keyframe.is_mask]  # GDAL's band that is 0 where data is missing.
        self._validity = next((mask for mask in masks if mask.shape == (page.imagelength, page.imagewidth)), None)
        others = [other for other in others if not other.keyframe.is_mask]
        if others and file.is_shaped and all(other.shape == series.shape for other in others):  # Appended one by one.
            self._parts, axes, self.shape = [series, *others], "I" + axes, (1 + len(others), *series.shape)
        elif (count := len(ome.images) if ome and ome.images else 1 + len(others)) > 1:
            warnings.warn(f"{path} holds {count} separate images; only the first is used.", stacklevel=2)
        if whole:
            check_size(self.shape, math.prod(self.shape) // page.size)
        for part in self._parts:
            check_series(part)

        self._geographic, self._is_mask = geotiff.is_geographic(page), channel_axis == "never"
        self._by_tifffile = file.is_shaped or ome is not None
        self.axes = self._named(axes, channel_axis)
        self._no_data = geotiff.no_data_value(page, series.dtype)
        if self._no_data is not None:
            page.nodata = self._no_data.item()  # tifffile fills the tiles that a sparse file leaves out with this.
        # A georeference describes the pixels as they are stored, and GDAL ignores the orientation tag.
        self.orientation = 1 if geotiff.georeference(page) else page.tags.valueof("Orientation", 1)
        sizes = ome.pixels if ome else None
        self.calibration = calibration_of(page, sizes, transposed=is_transposed(self.orientation))
        self.stack = time_and_depth(self.axes, self.shape, any_order=ome is not None)

    def _open(self) -> tuple[TiffFile, ome_tiff.OmeImage | None]:
        # tifffile would follow any file name in the metadata. It may only once those names have been checked.
        file = self._files.enter_context(TiffFile(self.path, _multifile=False))
        check_directories(file)
        own = ome_tiff.parsed(file)
        ome = None if own is None else ome_tiff.ome_image(self.path, own)
        if ome is None or (xml := ome.xml_for_tifffile()) is None:
            return file, ome
        other_kinds: dict[str, Any] = {"is_mmstack": False, "is_ndtiff": False}
        if others := [name for name in ome.members() if name != self.path.name]:
            check_members(self.path.parent, others)
            other_kinds["is_shaped"] = False
        file = self._files.enter_context(TiffFile(self.path, omexml=xml, **other_kinds))
        if others and file.series[0].kind != "ome":
            raise cut_short("its files don't match the image that their XML describes")
        return file, ome

    def _named(self, axes: str, channel_axis: int | str | None) -> str:
        doubtful = is_tagged_colour_by_default(self.page) and "S" in axes
        self._may_be_slices = doubtful and self._by_tifffile and channel_axis is None
        self._may_be_colour = doubtful and self._by_tifffile and self._is_mask
        leading = isinstance(channel_axis, int) and 0 <= channel_axis < axes.find("S")
        if doubtful and (channel_axis == "none" or (self._by_tifffile and (self._is_mask or leading))):
            axes = axes.replace("S", "Q")
        return named_axes(axes, self.shape, channel_axis, bands=self._geographic)

    def judge_alpha(self, parts: Parts) -> Alpha:
        """Whether the last channel is opacity, given all the stored pixels."""
        channels = math.prod(length for axis, length in zip(self.axes, self.shape, strict=True) if axis in "CS")
        # tifffile marks the last of any four channels as alpha; it is one only if the file came from elsewhere.
        if channels not in (2, 4) or self.page.extrasamples not in ((1,), (2,)) or self._by_tifffile:
            return Alpha(False)
        return Alpha(True) if self._is_mask else judge_alpha(parts, geographic=self._geographic)

    def _picture(self, pixels: np.ndarray, valid: np.ndarray | None, alpha: Alpha) -> Picture:
        """Interpret stored (slice, height, width, channel) pixels. `valid` is their part of GDAL's mask band."""
        missing = None if self._no_data is None else geotiff.without_data(pixels, self._no_data, alpha=alpha.is_opacity)
        white = white_of(pixels.dtype)
        if alpha.is_opacity and alpha.top and self._geographic and (alpha.top != white or pixels.dtype.kind == "f"):
            pixels, valid, alpha = pixels[..., :-1], pixels[..., -1:], Alpha(False)  # Measurements have no white.
        if valid is not None:
            invalid = np.broadcast_to(valid == 0, (*pixels.shape[:3], 1))
            missing = invalid if missing is None else missing | invalid
        picture = Picture(
            pixels,
            alpha=alpha.is_opacity,
            opaque=white if alpha.top else None,
            missing=missing,
            calibration=self.calibration,
            stack=self.stack,
            may_be_slices=self._may_be_slices,
            may_be_colour=self._may_be_colour,
        )
        return upright(with_colours(picture, self.page), self.orientation)

    def whole(self) -> Picture:
        if needs_pillow(self.page):
            return replace(read_pillow(self.path), calibration=self.calibration)
        parts = [part.asarray() for part in self._parts]
        pixels = arrange((parts[0] if len(parts) == 1 else np.stack(parts)).reshape(self.shape), self.axes)
        valid = None if self._validity is None else self._validity.asarray()[None, ..., None]
        return self._picture(pixels, valid, self.judge_alpha(lambda: [pixels]))

    def _lazy(self, series: TiffPageSeries) -> Any:
        import zarr

        return zarr.open_array(self._files.enter_context(series.aszarr(level=0)), mode="r")

    @cached_property
    def _lazy_parts(self) -> list[Any]:
        return [self._lazy(part) for part in self._parts]

    @cached_property
    def _lazy_validity(self) -> Any:
        return None if self._validity is None else self._lazy(self._validity)

    def stored_window(self, plane: int, rows: slice, columns: slice) -> np.ndarray:
        """A window of one slice as (1, height, width, channel), with the file's own values and orientation."""
        index, parts = window_index(self.axes, self.shape, plane, rows, columns), self._lazy_parts
        pixels = parts[0][index] if len(parts) == 1 else np.stack([part[index[1:]] for part in parts[index[0]]])
        return arrange(pixels, self.axes)

    def window(self, plane: int, rows: slice, columns: slice, alpha: Alpha) -> Picture:
        """The upright picture of these stored rows and columns."""
        valid = None if self._validity is None else self._lazy_validity[rows, columns][None, ..., None]
        return self._picture(self.stored_window(plane, rows, columns), valid, alpha)


def read_tiff(path: Path, channel_axis: int | str | None) -> Picture:
    with ExitStack() as files:
        return TiffImage(path, channel_axis, files, whole=True).whole()
