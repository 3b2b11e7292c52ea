"""Keep the memory that one training step or batch frees for the next, without changing the allocator's settings."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

BLOCK_BYTES = 31 * 2**20  # Once glibc has freed a block this large, it serves smaller ones from its heap.
BLOCKS = 12  # Enough for a step of the default trunks.


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Grow the heap once, and hold its top. Pages that are never touched cost nothing.

    glibc hands the free top of its heap back to the system, and the next step then pays a page fault for every 4 kB of
    it, which can take half of the step.
    """
    torch.empty(BLOCK_BYTES, dtype=torch.uint8)
    top = max([torch.empty(BLOCK_BYTES, dtype=torch.uint8) for _ in range(BLOCKS)], key=torch.Tensor.data_ptr)
    yield
    del top
