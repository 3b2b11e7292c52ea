"""Compile kernels with numba, and keep them on disk where that is possible."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache


@cache
def _sources_digest() -> str:
    return hashlib.sha256(
        b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    ).hexdigest()


class _KernelCache(FunctionCache):
    """A cache keyed on all sources in this folder. numba watches only a kernel's own file, not inlined helpers."""

    def _index_key(self, signature: object, codegen: object) -> tuple[object, ...]:
        return *super()._index_key(signature, codegen), _sources_digest()

    def save_overload(self, signature: object, compiled: object) -> None:
        with suppress(OSError):  # On a full disk the kernel is compiled again next time.
            super().save_overload(signature, compiled)


def cached_njit(**options: object) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit(nogil=True, cache=True)`, except that it also works where no folder can be written to."""

    def compile_lazily(function: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(nogil=True, **options)(function)
        with suppress(RuntimeError):  # numba found no folder for the cache.
            dispatcher._cache = _KernelCache(function)
        return dispatcher

    return compile_lazily
