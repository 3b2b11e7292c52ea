"""Arrays that may be larger than memory."""

import math
import shutil
import tempfile

import numpy as np
import psutil

from orbitpool.errors import InputError


def large_array(shape: tuple[int, ...], dtype: type, *, memory: float | None = None) -> np.ndarray:
    """An uninitialised array; in a temporary file if it takes more than `memory` bytes (half of what is free).

    Where it lives changes no result.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= (psutil.virtual_memory().available / 2 if memory is None else memory):
        return np.empty(shape, dtype)
    folder = tempfile.gettempdir()
    if size > shutil.disk_usage(folder).free:
        raise InputError(f"{size / 1e9:.1f} GB of working data fit neither in memory nor in {folder}. Set TMPDIR.")
    with tempfile.TemporaryFile() as file:  # The map keeps the file alive, and it goes when the map does.
        return np.memmap(file, dtype, "w+", shape=shape)
