"""Unlabelled images that come in samples, such as one folder for each net haul or slide."""

from collections.abc import Sequence
from pathlib import Path

from orbitpool.errors import InputError
from orbitpool.io.datasets.folders import check_exists
from orbitpool.io.datasets.reading import list_images
from orbitpool.io.datasets.tables.reading import read_sample_table
from orbitpool.io.datasets.tables.sheets import is_table


def list_samples(
    inputs: Sequence[str], *, file_column: str | None, sample_column: str | None
) -> tuple[list[object], list[str]]:
    """The images, and each one's sample: its cell in `sample_column`, or else its input as that was given."""
    images, samples = list[object](), list[str]()
    for given in dict.fromkeys(inputs):
        check_exists(given)
        table = is_table(Path(given)) and Path(given).is_file()
        if sample_column is None:
            found = list_images([given], file_column=file_column if table else None)
            names = [given] * len(found)
        elif table:
            found, names = read_sample_table(Path(given), file_column, sample_column)
        else:
            raise InputError(
                f"--by names a table's column, but {given} is no table. Without it, each folder is a sample."
            )
        images += list(found)
        samples += names
    return images, samples
