"""Arguments that several commands take, and what they do with them."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

from orbitpool.errors import InputError

T = TypeVar("T")


class ProjectionName(StrEnum):
    max = "max"
    mean = "mean"


Model = Annotated[Path, Argument(help="A model file from `orbitpool train`.", show_default=False)]
Data = Annotated[
    Path, Argument(help="Class folders, a label table or an .npz; with --masks, the images.", show_default=False)
]
Inputs = Annotated[list[str], Argument(help="Image files, folders of them, or an .npz.", show_default=False)]
Masks = Annotated[Path | None, Option(help="A folder of masks named like the images, or one mask stack.")]
Force = Annotated[bool, Option("--force", help="Replace an existing output.")]
Resume = Annotated[bool, Option("--resume", help="Go on with an interrupted run; refuse if it was a different one.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Channels = Annotated[str | None, Option(help="Use only these channels, counted from 0, such as 0,2.")]
ChannelAxis = Annotated[str | None, Option(help="Which axis of an unlabelled TIFF holds channels; 'none' for slices.")]
Projection = Annotated[ProjectionName | None, Option(help="Flatten each stack for a classifier.")]
EachSlice = Annotated[bool, Option("--each-slice", help="Classify every slice of a stack on its own.")]


def numbers(text: str, kind: Callable[[str], T], option: str) -> list[T]:
    try:
        return [kind(part) for part in text.replace(",", " ").split() or [""]]
    except ValueError:
        raise InputError(f"{option} takes numbers with commas between them, not {text!r}.") from None


def reading(
    channels: str | None, channel_axis: str | None, projection: ProjectionName | None, each_slice: bool
) -> dict[str, Any]:
    """The estimator's settings for the reading options that were given."""
    if projection and each_slice:
        raise InputError("Choose --projection or --each-slice, not both.")
    axis = channel_axis if channel_axis in (None, "none") else numbers(str(channel_axis), int, "--channel-axis")[0]
    picked = None if channels is None else numbers(channels, int, "--channels")
    given = {"channels": picked, "channel_axis": axis, "projection": projection and projection.value}
    return {name: value for name, value in given.items() if value is not None}


def open_model(path: Path, device: str, settings: dict[str, Any]) -> Any:
    import orbitpool as op

    model = op.load(path, device=device)
    if not hasattr(model, "classes_"):
        raise InputError(f"{path} holds patch codes alone, which are used from Python.")
    if isinstance(model, op.TIPoolSegmenter) and "projection" in settings:
        raise InputError("A segmenter takes stacks slice by slice; leave out --projection.")
    return model.set_params(verbose=True, **settings)


def labelled(model: Any, data: Path, masks: Path | None, split: str, each_slice: bool) -> tuple[Any, Any, Any]:
    """Images, labels or masks, and groups."""
    import orbitpool as op

    if isinstance(model, op.TIPoolSegmenter) != (masks is not None):
        raise InputError("A classifier takes no --masks." if masks else "A segmenter needs --masks.")
    if masks is not None:
        return *op.pair_masks(data, masks, split=split), None
    dataset = op.read_dataset(data, split=split)
    if not each_slice:
        return dataset
    slices = model._images(dataset.images, fitting=split == "train").each_slice()
    origins = slices.origins()
    return slices, dataset.labels[origins], origins if dataset.groups is None else dataset.groups[origins]


def unlabelled(model: Any, inputs: Sequence[str], each_slice: bool) -> Any:
    from orbitpool.io.datasets import read_arrays
    from orbitpool.io.folders import find_images

    if len(inputs) == 1 and inputs[0].lower().endswith(".npz"):
        return read_arrays(Path(inputs[0]), "test", labelled=False).images
    return model._images(find_images(inputs)).each_slice() if each_slice else find_images(inputs)


@contextmanager
def fellow_processes(device: str) -> Iterator[str]:
    """Join the other processes that torchrun started, if any. Yields this process's device."""
    if int(os.environ.get("WORLD_SIZE", "1")) < 2 or "RANK" not in os.environ:
        yield device
        return
    import torch
    import torch.distributed as dist

    from orbitpool.training.devices import pick_device

    chosen = pick_device(device)
    local, here = int(os.environ.get("LOCAL_RANK", "0")), int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    own_gpu = chosen.type == "cuda" and chosen.index is None and here <= torch.cuda.device_count()
    if own_gpu:
        torch.cuda.set_device(local)
    dist.init_process_group("nccl" if own_gpu else "gloo")
    try:
        yield f"cuda:{local}" if own_gpu else str(chosen)
    except RuntimeError as error:
        if isinstance(error, dist.DistError) or "gloo" in str(error).lower():
            raise InputError("Another process of this job has stopped. Start it again with --resume.") from error
        raise
    finally:
        dist.destroy_process_group()
