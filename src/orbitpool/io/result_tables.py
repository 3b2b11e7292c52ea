"""Writing result tables that a spreadsheet can open safely."""

import csv
import re
from collections.abc import Iterable, Sequence

from orbitpool.io.atomic import PathLike, replacing

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def _needs_guard(text: str) -> bool:
    """Whether a spreadsheet could run this text. Leading apostrophes are ignored, so that they survive a round trip."""
    text = text.lstrip("'")
    risky = text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return risky and not _NUMBER.fullmatch(text)


def as_text(cell: object) -> str:
    """A cell as text, with an apostrophe in front if a spreadsheet would otherwise run it as a formula."""
    text = str(cell)
    return "'" + text if _needs_guard(text) else text


def from_text(cell: str) -> str:
    """The inverse of `as_text`."""
    return cell[1:] if cell.startswith("'") and _needs_guard(cell) else cell


def write_table(path: PathLike, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write rows as they come. Floats get six decimals."""
    with replacing(path) as partial, partial.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(as_text, header))
        writer.writerows([f"{cell:.6f}" if isinstance(cell, float) else as_text(cell) for cell in row] for row in rows)
