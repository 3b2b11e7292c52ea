"""Arguments that several commands take, and what they do with them."""

from collections.abc import Callable, Mapping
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
