"""Run serial kernels side by side on torch's own threads.

Numba's pools would reset torch's thread count and abort after a fork. A Python pool competes with torch's
OpenMP threads, which spin for milliseconds after each operation; in a network that mixes both kinds of
layer that took a third of the time. So where torch's OpenMP can be called, its threads do the work.
"""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, TypeVar

import torch

T = TypeVar("T")
THREAD_WORK = 1e7  # Multiply-adds, about 0.1 ms: less than that doesn't repay waking a thread.

_TORCH = ctypes.CDLL(torch._C.__file__)
_OPENMP = hasattr(_TORCH, "GOMP_parallel")
_REGION = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def in_parallel(task: Callable[[int, int], T], count: int, work: float) -> list[T]:
    """Call `task(start, stop)` on even shares of `range(count)`, which is `work` multiply-adds in all.

    The shares depend on the thread count alone, so sums over them repeat bit for bit.
    """
    threads = max(1, min(torch.get_num_threads(), count, int(work / THREAD_WORK)))
    shares = list(pairwise(count * share // threads for share in range(threads + 1)))
    if threads == 1:
        return [task(0, count)]
    if not _OPENMP:
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(task, *zip(*shares, strict=True)))
    results: list[Any] = [None] * threads
    waiting, errors = list(enumerate(shares)), []

    def region(_: object) -> None:
        try:
            while True:
                try:
                    index, share = waiting.pop()
                except IndexError:
                    return
                results[index] = task(*share)
        except BaseException as error:  # An exception can't cross the C call, Ctrl-C included.
            errors.append(error)

    _TORCH.GOMP_parallel(_REGION(region), None, threads, 0)
    if errors:
        raise errors[0]
    if waiting:  # Ctrl-C arrived before `region` had entered its `try`.
        raise KeyboardInterrupt
    return results
