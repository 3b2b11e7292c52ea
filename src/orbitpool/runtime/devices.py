"""Where to compute, and in what precision."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from orbitpool.errors import InputError, first_line
from orbitpool.runtime.torch_state import repeatable


@cache
def _failure_on(device: torch.device) -> str | None:
    """Why this build of torch can't compute on the GPU, if it can't. pip's has no kernels for older NVIDIA cards."""
    try:
        ones = torch.ones(1, 1, 2, 2, device=device)
        (torch.conv2d(ones, ones) + ones @ ones).cpu()
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        return first_line(error)
    return None


def pick_device(name: str | torch.device) -> torch.device:
    """`"auto"` is CUDA or MPS where there is one that works, and otherwise the CPU."""
    present = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        if present and (failure := _failure_on(present)):
            warnings.warn(f"The CPU is used, since this build of torch can't use the GPU: {failure}", stacklevel=2)
            return torch.device("cpu")
        return present or torch.device("cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"The device must be auto, cpu, cuda, cuda:N or mps, not {name!r}.") from None
    usable = present and device.type == present.type and (device.index or 0) < torch.accelerator.device_count()
    if device.type != "cpu" and not usable:
        raise InputError(f"The device {name} is not available here. Use auto or cpu.")
    if device.type != "cpu" and (failure := _failure_on(device)):
        raise InputError(f"This build of torch can't use {name} ({failure}). Install one for that GPU, or use the CPU.")
    return device


@contextmanager
def fast_precision(device: torch.device) -> Iterator[None]:
    """Autocast to bfloat16 where the hardware has instructions for it; emulated, it is slower than float32."""
    if device.type == "cuda":
        with torch.cuda.device(device):  # torch answers for the current GPU.
            fast = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        wide = torch.backends.cpu.get_cpu_capability() == "AVX512"  # ATEN_CPU_CAPABILITY can narrow it.
        fast = device.type == "cpu" and wide and torch.cpu._is_avx512_bf16_supported()
    with torch.autocast(device.type, torch.bfloat16, enabled=fast):
        yield
    torch.clear_autocast_cache()  # Inside another autocast block, torch would keep the weights of the first step.


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """For prediction: no gradients, no autocast, and no TF32, which would break the stated tolerances."""
    with repeatable(device, tf32=False), torch.no_grad():
        yield


def free_bytes(device: torch.device) -> int:
    """The device's free memory, including what torch has cached there. MPS shares the host's memory."""
    if device.type != "cuda":
        import psutil

        return psutil.virtual_memory().available
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def moved_if_small(data: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Move the data to the device if they take under a third of its free memory; otherwise leave them."""
    return data if device.type == "cpu" or data.nbytes > free_bytes(device) / 3 else data.to(device)
