"""The error that means "your input", as opposed to "our bug"."""

from typing import get_args


class InputError(ValueError):
    """A file or argument can't be used. The message names it and says what to do."""


def first_line(error: BaseException) -> str:
    """Another library's message, short enough to quote."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:150]


def check_choice(name: str, value: object, choices: object) -> None:
    """`choices` is a `Literal`."""
    if value not in get_args(choices):
        raise InputError(f"{name} must be one of {', '.join(map(repr, get_args(choices)))}, not {value!r}.")
