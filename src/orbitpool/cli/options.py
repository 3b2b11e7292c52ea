"""Arguments that several commands take, and what they do with them."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, TypeVar

from typer import Argument, Option

from orbitpool.errors import InputError

T = TypeVar("T")


Model = Annotated[Path, Argument(help="A model file from `orbitpool train`.", show_default=False)]
Data = Annotated[
    Path, Argument(help="Class folders, a label table or an .npz; with --masks, the images.", show_default=False)
]
Inputs = Annotated[
    list[str], Argument(help="Image files, folders of them, tables of files, or an .npz.", show_default=False)
]
Force = Annotated[bool, Option("--force", help="Replace an existing output.")]
Resume = Annotated[bool, Option("--resume", help="Go on with an interrupted run; refuse if it was a different one.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]


def numbers(text: str, kind: Callable[[str], T], option: str) -> list[T]:
    try:
        return [kind(part) for part in text.replace(",", " ").split() or [""]]
    except ValueError:
        raise InputError(f"{option} takes numbers with commas between them, not {text!r}.") from None


def refuse_unused(kind: str, given: Mapping[str, object]) -> None:
    """`given` holds each option that `kind` has no use for, with a true value if the user set it."""
    if unused := [option for option, value in given.items() if value]:
        raise InputError(f"{unused[0]} doesn't apply to {kind}.")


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
