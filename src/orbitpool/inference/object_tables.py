"""`objects.csv`, with a row for each object, and `images.csv`, with one for each image or slice."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from orbitpool.analysis.measurements import SHAPE_COLUMNS
from orbitpool.inference.mask_folder import IMAGES, OBJECTS
from orbitpool.io.result_tables import write_table

FIRST_COLUMNS = "slice", "object", "class", *SHAPE_COLUMNS
Record = list[Any]
"""An image's name, its (slice, height, width), and its objects' rows."""


def _cell(value: object) -> object:
    return "" if value is None else str(value).lower() if isinstance(value, bool) else value


def _object_rows(records: Iterable[Record], columns: Sequence[str]) -> Iterator[list[object]]:
    for name, _, rows in records:
        for row in rows:
            # Six decimals, as the other numbers get, would lose a faint brightness or a position in degrees.
            cells = {k: f"{v:.10g}" if isinstance(v, float) and k not in FIRST_COLUMNS else v for k, v in row.items()}
            yield [name, *(_cell(cells.get(column)) for column in columns)]


def _image_rows(records: Iterable[Record], classes: Sequence[str], flags: bool) -> Iterator[list[object]]:
    for name, (slices, height, width), rows in records:
        by_slice: list[list[dict[str, Any]]] = [[] for _ in range(slices)]
        for row in rows:
            by_slice[row["slice"]].append(row)
        for plane, own in enumerate(by_slice):
            counts, covered = Counter(row["class"] for row in own), sum(row["area"] for row in own) / (height * width)
            unfamiliar = [sum(row["unfamiliar"] for row in own)] if flags else []
            yield [name, plane, len(own), covered, *(counts[kind] for kind in classes), *unfamiliar]


def write_object_tables(folder: Path, records: Iterable[Record], classes: Sequence[str], *, flags: bool) -> None:
    """`records` is read several times. `classes` are counted apart, and with `flags` so are unfamiliar objects."""
    columns = list(
        dict.fromkeys(FIRST_COLUMNS) | {key: None for *_, rows in records for row in rows[:1] for key in row}
    )
    write_table(folder / OBJECTS, ["file", *columns], _object_rows(records, columns))
    counts = [f"count_{name}" for name in classes] + ["unfamiliar"] * flags
    write_table(folder / IMAGES, ["file", "slice", "count", "covered", *counts], _image_rows(records, classes, flags))
