"""Results go to standard output, and everything else to standard error. Under torchrun, one process speaks."""

import os
import sys
from collections.abc import Sequence


def is_leading() -> bool:
    return "WORLD_SIZE" not in os.environ or os.environ.get("RANK", "0") == "0"


def tell(text: str) -> None:
    if is_leading():
        print(text, file=sys.stderr, flush=True)


def show(text: str) -> None:
    if text and is_leading():
        print(text, flush=True)


def table(rows: Sequence[Sequence[object]]) -> str:
    """The first column flush left and the others right, never wrapped or cut."""
    if not rows:
        return ""
    cells = [[str(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, rest, widths)]).rstrip() for name, *rest in cells)
