"""The column of a label table that says which images belong together, such as those of one patient."""

import re

from orbitpool.errors import InputError
from orbitpool.io.datasets.labels import tidy
from orbitpool.io.datasets.tables.columns import Table, is_turned_off, plain
from orbitpool.io.datasets.tables.splits import FLAGS

_SUFFIX = "(id|ids|uid|no|nr|num|number|name|code|barcode|identifier)?"
_INDIVIDUAL = re.compile(
    "(group|patient|pat(?=id)|p(?=id$)|subject|subj|participant|person|individual|case|donor|animal|mouse|rat|"
    f"slide|wsi|specimen|biopsy|lesion){_SUFFIX}"
)
# Names of columns that group images by acquisition. They are tried only if no column names individuals, and the first
# one that divides a class is used.
_BATCHES = (
    "sample",
    "plate",
    "well",
    "batch",
    "scene",
    "study",
    "site",
    "hospital",
    "center",
    "centre",
    "fold",
    "kfold",
)


def _identities(table: Table, index: int) -> list[str]:
    """A column's values, with `P1` and `p1` spelt alike. A wrong merge costs little, but a wrong split leaks."""
    cells = table.column(index)
    first: dict[str, str] = {}
    spelling = {cell: first.setdefault(_key(cell), tidy(cell)) for cell in dict.fromkeys(cells)}
    return [spelling[cell] for cell in cells]


def _key(cell: str) -> str:
    return re.sub(r"^0*(\d+)(\.0+)?$", r"\1", tidy(cell).casefold().replace(" ", ""))


def _determines(fine: list[str], coarse: list[str]) -> bool:
    """Whether rows that agree in `fine` always agree in `coarse`."""
    pairs = {pair for pair in zip(fine, coarse, strict=True) if pair[0]}
    return len(pairs) == len({value for value, _ in pairs})


def _recognised(table: Table, taken: set[int | None], labels: list[str]) -> int | None:
    names = {index: plain(name) for index, name in enumerate(table.header) if index not in taken}
    individuals = {}
    for index, name in names.items():
        if _INDIVIDUAL.fullmatch(name):
            values = _identities(table, index)
            distinct = {value.lower() for value in values if value}
            is_status = name == "case" and distinct <= {*FLAGS, "case", "control"}
            if len(distinct) > (name != "group") and not is_status:
                individuals[index] = values
    # A `group` of "treated" and "control" only repeats the label, and gives way to a column of patients.
    individuals = {at: values for at, values in individuals.items() if not _determines(labels, values)} or individuals
    for index, values in individuals.items():  # Prefer the coarsest grouping: patients rather than their slides.
        if all(_determines(other, values) for other in individuals.values()):
            return index
    if individuals:
        raise table.undecided(individuals, "groups to keep together", "--group-column")
    batches = {}
    for word in _BATCHES:
        for index in (index for index, name in names.items() if re.fullmatch(word + _SUFFIX, name)):
            values = _identities(table, index)
            if 1 < len(set(values) - {""}) < sum(map(bool, values)):
                batches[index] = values
    # With a single plate for each class, the plates are still the groups: nothing can then be held out fairly.
    return min(batches, key=lambda index: _determines(labels, batches[index]), default=None)


def group_column_of(table: Table, name: str | None, taken: set[int | None], labels: list[str]) -> int | None:
    """The column that the user named, or a recognised one that isn't `taken` for something else."""
    if name is None:
        return _recognised(table, taken, labels)
    return None if is_turned_off(name) else table.named(name, "--group-column")


def groups_in_column(table: Table, index: int) -> list[str]:
    groups = _identities(table, index)
    if "" in groups:
        raise InputError(
            f"{table.where(groups.index(''))}: the group is empty (column {table.header[index]!r}). "
            "Fill it in, or pass --group-column none."
        )
    return groups
