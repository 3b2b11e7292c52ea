"""The options that say how to read images and their labels, and the reading itself."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, cast

from typer import Option

from orbitpool.cli.options import numbers, refuse_unused
from orbitpool.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from orbitpool.estimators.predictor import Predictor
    from orbitpool.io.images.sources import ImageInput, Images
    from orbitpool.io.masks.pairs import Missing


class Projection(StrEnum):
    max = "max"
    mean = "mean"


class MissingMasks(StrEnum):
    error = "error"
    empty = "empty"
    skip = "skip"


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def _as_options(settings: dict[str, Any]) -> dict[str, bool]:
    return {f"--{name.replace('_', '-')}": True for name in _given(settings)}


@dataclass(frozen=True)
class Reading:
    """How image files become a model's input."""

    channels: Annotated[str | None, Option(help="Use only these channels, counted from 0, such as 0,2.")] = None
    channel_axis: Annotated[
        str | None, Option(help="Which axis of an unlabelled TIFF holds channels; 'none' for slices.")
    ] = None
    projection: Annotated[Projection | None, Option(help="Flatten each stack for a classifier.")] = None
    each_slice: Annotated[bool, Option("--each-slice", help="Classify every slice of a stack on its own.")] = False

    def settings(self) -> dict[str, Any]:
        """The estimator's settings for the options that were given."""
        if self.projection and self.each_slice:
            raise InputError("Choose --projection or --each-slice, not both.")
        axis: int | str | None = self.channel_axis
        if self.channel_axis not in (None, "none"):
            axis = numbers(str(axis), int, "--channel-axis")[0]
        channels = None if self.channels is None else numbers(self.channels, int, "--channels")
        return _given(
            {"channels": channels, "channel_axis": axis, "projection": self.projection and self.projection.value}
        )


FileColumn = Annotated[str | None, Option(help="A table's column of files, if its name isn't recognised.")]


@dataclass(frozen=True)
class Labels:
    """Where the label of each whole image is."""

    file_column: FileColumn = None
    label_column: Annotated[str | None, Option(help="A table's column of labels.")] = None
    group_column: Annotated[str | None, Option(help="A table's column of patients, slides or the like; or 'none'.")] = (
        None
    )
    split_column: Annotated[str | None, Option(help="A table's column that says train or test; or 'none'.")] = None
    class_level: Annotated[int | None, Option(help="Which nested folders are the classes: 1 for the outer ones.")] = (
        None
    )


@dataclass(frozen=True)
class Masks:
    """Where the label of each pixel is."""

    masks: Annotated[Path | None, Option(help="A folder of masks named like the images, or one mask stack.")] = None
    missing_masks: Annotated[
        MissingMasks | None, Option(help="Whether an image without a mask is an error, all background, or left out.")
    ] = None
    background: Annotated[str | None, Option(help="The mask value, or R,G,B, that Dice leaves out; or 'none'.")] = None
    flip_masks: Annotated[bool | None, Option(help="Whether masks of FITS images are upside down.")] = None

    def settings(self) -> dict[str, Any]:
        """The segmenter's settings for the options that were given."""
        if self.masks is None:
            refuse_unused("a data set without --masks", _as_options(asdict(self)))
        named = self.background in (None, "none")
        background = self.background if named else numbers(str(self.background), float, "--background")
        return _given({"background": background, "flip_masks": self.flip_masks})


def open_model(path: Path, device: str, settings: dict[str, Any]) -> "Predictor":
    import orbitpool as op

    model = op.load(path, device=device)
    if not hasattr(model, "target_"):
        raise InputError(f"{path} holds patch codes alone, which are used from Python.")
    refuse_unused(f"the model {path}", _as_options({k: v for k, v in settings.items() if k not in model.get_params()}))
    return model.set_params(**settings)


class Labelled(NamedTuple):
    images: "ImageInput"
    y: Any
    """Labels, or the paths of masks."""
    groups: "np.ndarray | None" = None
    table: Path | None = None
    """The file that the labels were read from."""


def labelled(model: "Predictor", data: Path, split: str, reading: Reading, labels: Labels, masks: Masks) -> Labelled:
    import orbitpool as op
    from orbitpool.io.datasets.reading import table_of

    if model.dense != (masks.masks is not None):
        raise InputError("Only a segmenter takes --masks." if masks.masks else "A segmenter needs --masks.")
    if masks.masks is not None:
        refuse_unused("a segmenter", _as_options(asdict(labels)))
        missing = cast("Missing", (masks.missing_masks or MissingMasks.error).value)
        return Labelled(*op.pair_masks(data, masks.masks, split=split, missing=missing))
    images, y, groups = op.read_dataset(data, split=split, categorical=model.target_type.categorical, **asdict(labels))
    if not reading.each_slice:
        return Labelled(images, y, groups, table_of(data, split))
    slices = model.as_images(images, fitting=split == "train").each_slice()
    origins = slices.origins()
    return Labelled(slices, y[origins], origins if groups is None else groups[origins], table_of(data, split))


def unlabelled(
    model: "Predictor", inputs: Sequence[str], reading: Reading, file_column: str | None, *, fitting: bool = False
) -> "Images":
    from orbitpool.io.datasets.reading import list_images

    images = model.as_images(list_images(inputs, file_column=file_column), fitting=fitting)
    return images.each_slice() if reading.each_slice else images
