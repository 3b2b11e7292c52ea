"""Let several commands share a group of options, which typer alone would have each of them spell out."""

import dataclasses
import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command, with the fields of each dataclass among its parameters as options of their own."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: given.annotation for name, given in parameters.items() if dataclasses.is_dataclass(given.annotation)
    }

    @wraps(command)
    def gathering(**options: object) -> None:
        for name, group in groups.items():
            options[name] = group(**{field.name: options.pop(field.name) for field in dataclasses.fields(group)})
        command(**options)

    flat = [
        option.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, given in parameters.items()
        for option in (inspect.signature(groups[name]).parameters.values() if name in groups else [given])
    ]
    gathering.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    gathering.__annotations__ = {option.name: option.annotation for option in flat}
    return gathering


def changed_options(group: Any) -> dict[str, bool]:
    """For each option of a group, whether it differs from its default."""
    fields = dataclasses.fields(group)
    return {f"--{field.name.replace('_', '-')}": getattr(group, field.name) != field.default for field in fields}
