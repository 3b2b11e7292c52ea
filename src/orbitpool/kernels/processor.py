"""What this processor offers, and memory laid out for it."""

import math
import platform

import numpy as np
import torch
from numba.core.registry import cpu_target
from torch import Tensor

# Read from numba's target, not the host, so that NUMBA_CPU_NAME and NUMBA_CPU_FEATURES are obeyed.
_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
# The float32 numbers in one vector register.
LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
# Every 64-bit Arm processor has 32 vector registers. LLVM lists no features at all on macOS.
REGISTERS = 32 if "+avx512f" in _FEATURES or platform.machine().lower() in ("arm64", "aarch64") else 16
BFLOAT16_DOT = "+avx512bf16" in _FEATURES
# Whether one instruction multiplies four pairs of bytes in each lane (VNNI), and whether one does two 16-bit pairs.
BYTE_DOT = ("+avx512vnni" if LANES == 16 else "+avxvnni") in _FEATURES
WORD_DOT = ("+avx512bw" if LANES == 16 else "+avx2") in _FEATURES


def allocate(*shape: int, dtype: torch.dtype = torch.float32, zero: bool = False) -> Tensor:
    """A tensor that starts on a cache line, in numpy's memory, whose huge pages fault far less often."""
    size = math.prod(shape) * dtype.itemsize
    raw = (np.zeros if zero else np.empty)(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return torch.from_numpy(raw[start : start + size]).view(dtype).view(shape)


def flat(tensor: Tensor) -> np.ndarray:
    """A contiguous tensor's memory as the kernels take it: one axis, and bfloat16 as uint16."""
    line = tensor.detach().view(-1)
    return (line.view(torch.uint16) if line.dtype == torch.bfloat16 else line).numpy()
