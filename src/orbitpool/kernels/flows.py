"""Move each pixel along a field of vectors, in whole numbers, so that a turned field gives exactly the turned paths."""

import numpy as np

from orbitpool.kernels.compiling import cached_njit
from orbitpool.kernels.threads import in_parallel

UNIT = 63  # Positions and vectors count in this many parts of a pixel. It is odd, so that rounding never meets a tie.


@cached_njit()
def _follow(field: np.ndarray, stops: np.ndarray, steps: int, pixels: np.ndarray) -> None:
    height, width = stops.shape
    for index in range(len(pixels)):
        y, x = pixels[index] // width * UNIT, pixels[index] % width * UNIT
        for _ in range(steps):
            if stops[(y + UNIT // 2) // UNIT, (x + UNIT // 2) // UNIT]:
                break
            top, left, down, across = y // UNIT, x // UNIT, y % UNIT, x % UNIT
            sum_x = sum_y = UNIT**2 // 2
            for row, row_weight in (top, UNIT - down), (top + 1, down):
                for column, weight in (left, UNIT - across), (left + 1, across):
                    sum_x += row_weight * weight * field[row, column, 0]
                    sum_y += row_weight * weight * field[row, column, 1]
            next_y = min(max(y + sum_y // UNIT**2, 0), (height - 1) * UNIT)
            next_x = min(max(x + sum_x // UNIT**2, 0), (width - 1) * UNIT)
            if next_y == y and next_x == x:
                break
            y, x = next_y, next_x
        pixels[index] = (y + UNIT // 2) // UNIT * width + (x + UNIT // 2) // UNIT


def path_ends(vectors: np.ndarray, starts: np.ndarray, stops: np.ndarray, steps: int) -> np.ndarray:
    """The flat index of the pixel that each of the flat indices `starts` reaches in at most `steps` steps.

    `vectors` is (height, width, 2), in pixels rightward and downward. A path ends early on a pixel of `stops`.
    """
    field = np.pad(np.rint(vectors.clip(-2, 2) * UNIT).astype(np.int8), ((0, 1), (0, 1), (0, 0)))
    pixels, stops = starts.astype(np.int64), np.ascontiguousarray(stops)
    in_parallel(
        lambda first, last: _follow(field, stops, steps, pixels[first:last]), len(pixels), 100 * len(pixels) * steps
    )
    return pixels
