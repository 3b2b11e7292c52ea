"""Which rows of a label table are for training and which for testing."""

import os
import re
import warnings
from collections.abc import Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path

from orbitpool.errors import InputError
from orbitpool.io.datasets.divisions import part_mentioned, part_named, wanted_part
from orbitpool.io.datasets.tables.columns import Table, plain

FLAGS = dict.fromkeys(("1", "1.0", "true", "t", "yes", "y"), True)  # The spellings of yes and no.
FLAGS |= dict.fromkeys(("0", "0.0", "false", "f", "no", "n"), False)
_CERTAIN_NAMES = ("split", "subset")
_LIKELY_NAMES = re.compile("(data)?(set|split|partition|division|fold)(name|type)?|traintest(split)?|usage")
_NO_SPLIT_HINT = "or pass --split-column none to use every row"


def _flagged(name: str, values: set[str]) -> dict[str, str] | None:
    """The part for each value of a yes-or-no column such as `is_train`."""
    part = part_named(re.sub("^(is|in|for|usefor)|(image|flag)$", "", plain(name)))
    if part is None or not all(value.lower() in FLAGS for value in values - {""}):
        return None
    otherwise = "test" if part == "train" else "train"
    return {value: part if FLAGS.get(value.lower()) else otherwise for value in values}


def _is_split(name: str, cells: list[str]) -> bool:
    values = set(cells) - {""}
    if not values or len(values) > 20:
        return False
    if plain(name) in _CERTAIN_NAMES:
        return len({value.lower() for value in values}) > 1 or any(map(part_mentioned, values))
    if _flagged(name, values):  # A column called just `test` or `valid` is more often a result or a check.
        return plain(name) not in ("test", "testing", "valid", "val", "dev", "eval", "evaluation", "pred")
    if _LIKELY_NAMES.fullmatch(plain(name)):
        coded = plain(name) in ("set", "partition") and values in ({"0", "1"}, {"0", "1", "2"})
        return coded or any(map(part_mentioned, values))
    parts = set(map(part_named, values))  # Under any other name, the values must leave no doubt.
    return None not in parts and "train" in parts and len(parts) > 1


def parts_in_column(table: Table, index: int) -> list[str]:
    name, cells = table.header[index], table.column(index)
    parts = _flagged(name, set(cells)) or {value: part for value in set(cells) if (part := part_mentioned(value))}
    for row, cell in enumerate(cells):
        if cell not in parts:
            raise InputError(
                f"{table.where(row)}: the split {cell!r} (column {name!r}) is none of train, val and test. "
                f"Give each row one of those, {_NO_SPLIT_HINT}."
            )
    return [parts[cell] for cell in cells]


def split_column_of(table: Table, name: str | None, taken: set[int | None]) -> int | None:
    """The column that the user named, or else `split`, or else the others if they agree on the training rows."""
    if name is not None:
        return table.named(name, "--split-column")
    found = [at for at, title in enumerate(table.header) if at not in taken and _is_split(title, table.column(at))]
    found = [at for at in found if plain(table.header[at]) == "split"] or found
    training = {tuple(part == "train" for part in parts_in_column(table, at)) for at in found}
    if len(training) > 1:
        raise table.undecided(found, "division into train and test", "--split-column")
    if found and plain(table.header[found[0]]) == "isvalid" and sum(min(training)) * 2 < len(table.rows):
        # fastai marks its few validation rows with `is_valid`. If most rows are marked, it may be a quality check.
        raise InputError(
            f"{table.path} marks most rows as {table.header[found[0]]!r}. If those are for validation, "
            f"name that column with --split-column, {_NO_SPLIT_HINT}."
        )
    return found[0] if found else None


def _shared_depth(paths: list[tuple[str, ...]]) -> int:
    """How many leading folders all the paths have in common."""
    return len(list(takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))))


def parts_by_folder(table: Table, files: Sequence[str], labels: Sequence[str], split: str) -> list[str] | None:
    """Without a split column, the `train` or `test` folder that each file is in. None if that divides nothing."""
    parents = [os.path.dirname(file) for file in files]  # noqa: PTH120
    ways = {parent: Path(parent).absolute().parts for parent in set(parents)}
    shared = _shared_depth(list(ways.values()))
    own = _shared_depth([*ways.values(), table.path.absolute().parent.parts])

    @cache
    def part_of(parent: str, label: str, start: int) -> str | None:
        names = [name for name in ways[parent][start:] if name.lower() != label.lower()]
        if len(names) < len(ways[parent][start:]) - 1:  # Only one of the two in `train/train` is the class.
            names.append(label)
        return next(filter(None, map(part_named, names)), None)

    parts = [part_of(parent, label, shared) for parent, label in zip(parents, labels, strict=True)]
    named = set(parts) - {None}
    if len(named) > 1 and None in parts and "train" in named:
        raise InputError(
            f"{table.path} is divided, but the folder of {files[parts.index(None)]} is none of train, val and test. "
            f"Add a 'split' column, {_NO_SPLIT_HINT}."
        )
    if len(named) > 1 and None not in parts:
        return [str(part) for part in parts]
    # A `test` folder beside the rest is a part if it only holds more of the same classes.
    elsewhere = {label for label, part in zip(labels, parts, strict=True) if part is None}
    if named and "train" not in named and set(labels) - {""} <= elsewhere:
        if split == "train":
            warnings.warn(
                f"{table.path}: left out the {len(parts) - parts.count(None)} rows whose files are in a "
                f"{' or '.join(sorted(map(str, named)))} folder. Pass --split-column none to use every row.",
                stacklevel=2,
            )
        return [part or "train" for part in parts]
    if split == "train" and all(part_of(*row, own) == "test" for row in zip(parents, labels, strict=True)):
        warnings.warn(f"Every file of {table.path} is in a test folder, but is read for training.", stacklevel=2)
    return None


def rows_of_part(table: Table, parts: list[str], split: str) -> list[int]:
    present = set(parts)
    # With nothing held out, a model is scored on the training rows.
    wanted = wanted_part(split, present) if present & {"test", "val"} else "train"
    if wanted not in present:
        raise InputError(
            f"{table.path} has no rows of the '{split}' split, only {' and '.join(sorted(present))} rows. "
            f"Give a table that has some, {_NO_SPLIT_HINT}. In Python, `split` chooses the part."
        )
    return [row for row, part in enumerate(parts) if part == wanted]
