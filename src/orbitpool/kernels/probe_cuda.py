"""The smallest Triton kernel, whose launch shows whether this machine can build any."""

import torch
import triton
import triton.language as tl


@triton.jit
def _write_one(target):  # type: ignore[no-untyped-def]
    tl.store(target, 1.0)


def launches(device: torch.device) -> bool:
    target = torch.zeros(1, device=device)
    _write_one[(1,)](target)
    return bool(target.item() == 1)
