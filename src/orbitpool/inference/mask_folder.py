"""The folder that a segmenter writes into: what each output is called, and which of its files are outputs."""

import os
from collections.abc import Sequence
from pathlib import Path

from orbitpool.errors import InputError
from orbitpool.inference.jobs import written_files
from orbitpool.io.atomic import PathLike
from orbitpool.io.datasets.listing import is_zarr
from orbitpool.io.datasets.own_outputs import list_outputs, listed_outputs
from orbitpool.io.datasets.reading import list_images
from orbitpool.io.images.reading import image_stem
from orbitpool.io.journal import journal_files
from orbitpool.io.masks.style import MaskStyle
from orbitpool.io.masks.writing import mask_name
from orbitpool.io.outputs import work_path

OBJECTS, IMAGES, CROPS = "objects.csv", "images.csv", "crops"


def output_paths(paths: Sequence[PathLike], folder: Path, style: MaskStyle, endings: Sequence[str]) -> list[list[Path]]:
    """Each input's mask, then a file for each of the `endings`: its stem, under folders that tell namesakes apart."""
    inputs = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100
    names = [Path(path.name) for path in inputs]
    if len({image_stem(name).casefold() for name in names}) < len(names):
        shared = len(os.path.commonprefix([path.parent.parts for path in inputs]))  # noqa: RUF071
        names = [Path(*(part.strip(":\\") for part in path.parts[shared:])) for path in inputs]  # Drives may differ.
    outputs, sources = [], dict[str, Path]()
    for path, name in zip(inputs, names, strict=True):
        mask = folder / name.with_name(mask_name(path, style).name)
        outputs.append([mask, *(mask.with_name(mask.stem + ending) for ending in endings)])
        for output in outputs[-1]:
            if (other := sources.setdefault(str(output).casefold(), path)) != path:
                raise InputError(f"{other} and {path} would both give {output}. Rename one.")
    return outputs


def _is_folder(given: PathLike) -> bool:
    return Path(given).is_dir() and not is_zarr(given)


def _earlier_outputs(folder: Path) -> dict[Path, str]:
    """The digests of what finished or interrupted runs wrote into the folder, and nobody has changed since."""
    return listed_outputs(folder) | written_files(journal_files(work_path(folder / OBJECTS, "journal")))


def lies_among(folder: Path, inputs: Sequence[PathLike]) -> bool:
    """Whether a listing of the inputs would find what is written into `folder`."""
    return any(_is_folder(given) and folder.resolve().is_relative_to(Path(given).resolve()) for given in inputs)


def images_to_segment(inputs: Sequence[PathLike], folder: Path, file_column: str | None) -> list[str]:
    """The images in the files, folders and tables given, without the masks that earlier runs wrote among them.

    A file that is missing comes last, so that it fails alone.
    """
    named = [os.fspath(given) for given in inputs]
    missing = {name: None for name in named if not Path(name).exists()}
    images = list_images([name for name in named if name not in missing], file_column=file_column)
    if not isinstance(images, list):
        raise InputError(
            f"Masks are named after their images, so a segmenter takes files, not the arrays of {named[0]}."
        )
    outputs = (
        _earlier_outputs(folder).keys() - {Path(name).resolve() for name in named}
        if lies_among(folder, inputs)
        else set()
    )
    return [path for path in images if not (outputs and Path(path).resolve() in outputs)] + list(missing)


def remember_outputs(folder: Path) -> None:
    """List the outputs in a hidden file, so that a later run can tell them from the user's images."""
    list_outputs(folder, _earlier_outputs(folder))
