"""Initial values for pooling regions: (region, height, width), in [0, 1]."""

import math
from typing import Literal

import torch
from torch import Tensor

Start = Literal["quadrants", "grid", "pyramid", "random", "global", "rings"] | tuple[int, int]


def _coverage(parts: int, length: int) -> Tensor:
    """(part, position): how much of each position lies in each of `parts` equal spans."""
    edges, starts = torch.arange(parts + 1.0)[:, None] * length / parts, torch.arange(float(length))
    return (torch.minimum(edges[1:], starts + 1) - torch.maximum(edges[:-1], starts)).clamp(min=0)


def _cells(rows: int, columns: int, height: int, width: int) -> Tensor:
    return torch.einsum("ry,cx->rcyx", _coverage(rows, height), _coverage(columns, width)).flatten(0, 1)


def _rings(count: int, height: int, width: int) -> Tensor:
    """Overlapping rings about the centre that add up to one everywhere."""
    y, x = ((torch.arange(side) + 0.5) * 2 / side - 1 for side in (height, width))
    radius = (torch.hypot(y[:, None], x) * count - 0.5).clamp(0, count - 1)
    return (1 - (radius - torch.arange(count)[:, None, None]).abs()).clamp(min=0)


def start_regions(init: Start, count: int | None, channels: int, height: int, width: int) -> Tensor:
    """The initial regions, (channel, region, height, width). Without a `count`, each `init` has its own default."""
    wanted = count or {"global": 1, "pyramid": 5}.get(str(init), 4)
    if init == "random":
        return (0.5 + 0.1 * torch.randn(channels, wanted, height, width)).clamp(0, 1)
    if init == "global":
        regions = torch.ones(wanted, height, width)
    elif init == "rings":
        regions = _rings(wanted, height, width)
    elif init == "pyramid":
        levels = max(1, round(math.log(3 * wanted + 1, 4)))
        regions = torch.cat([_cells(2**level, 2**level, height, width) for level in range(levels)])
    elif init in ("quadrants", "grid"):
        side = 2 if init == "quadrants" else math.isqrt(wanted)
        regions = _cells(side, side, height, width)
    elif isinstance(init, tuple | list) and len(init) == 2:
        regions = _cells(*init, height, width)
    else:
        raise ValueError(
            f"init must be quadrants, grid, pyramid, random, global, rings or (rows, columns), not {init!r}."
        )
    if count and len(regions) != count:
        raise ValueError(
            f"init={init!r} makes {len(regions)} regions, not {count}. A grid has n², a pyramid 5, 21, ..."
        )
    return regions.repeat(channels, 1, 1, 1)
