"""Transformation sets as JSON. A custom function is recorded by name only, and must be passed in again."""

from typing import Any

from orbitpool.errors import InputError
from orbitpool.transforms.members import Member, Turn, Warp
from orbitpool.transforms.sets import TransformSet


def to_record(transforms: TransformSet) -> dict[str, Any]:
    members = [
        [m.turn.mirror, m.turn.quarters, [list(vars(s).values()) if isinstance(s, Warp) else s.name for s in m.steps]]
        for m in transforms
    ]
    return {"name": repr(transforms), "members": members}


def from_record(record: dict[str, Any], given: TransformSet | None) -> TransformSet:
    """Rebuild a set from its record. One with custom functions can't be rebuilt, so it must be `given`."""
    if not any(isinstance(step, str) for *_, steps in record["members"] for step in steps):
        members = (
            Member(Turn(bool(mirror), int(quarters) % 4), tuple(Warp(*map(float, step)) for step in steps))
            for mirror, quarters, steps in record["members"]
        )
        return TransformSet(members, str(record["name"]))
    if given is None or to_record(given)["members"] != record["members"]:
        raise InputError(
            f"The model uses your own function, which a file can't hold. In Python, pass the same set again: "
            f"load(path, transforms={record['name']})."
        )
    return given
