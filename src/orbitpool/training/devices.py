"""Where to compute, and in what precision."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import ParamSpec, TypeVar

import torch

from orbitpool.errors import InputError
from orbitpool.nn.chunks import free_bytes
from orbitpool.training.torch_state import repeatable

P = ParamSpec("P")
T = TypeVar("T")


def pick_device(name: str | torch.device) -> torch.device:
    """`"auto"` is CUDA or MPS where there is one, and otherwise the CPU."""
    present = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        return present or torch.device("cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"The device must be auto, cpu, cuda, cuda:N or mps, not {name!r}.") from None
    usable = present and device.type == present.type and (device.index or 0) < torch.accelerator.device_count()
    if device.type != "cpu" and not usable:
        raise InputError(f"The device {name} is not available here. Use auto or cpu.")
    return device


@contextmanager
def fast_precision(device: torch.device) -> Iterator[None]:
    """Autocast to bfloat16 where the hardware has instructions for it; emulated, it is slower than float32."""
    if device.type == "cuda":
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


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[Callable[[int], None]]:
    """Make the block repeat for one seed, and leave the caller's random state as it was.

    Yields the function that seeds it again.
    """

    def reseed(seed: int) -> None:
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        elif device.type != "cpu":
            torch.get_device_module(device).manual_seed(seed)

    devices = [] if device.type == "cpu" else [device]
    with repeatable(device, tf32=True), torch.random.fork_rng(devices, device_type=device.type), torch.enable_grad():
        reseed(seed)
        yield reseed


def one_at_a_time(task: Callable[P, T]) -> Callable[P, T]:
    """For a seeded task that joblib may run in a worker's threads: torch's random state belongs to the process."""
    lock = threading.Lock()

    @wraps(task)
    def locked(*args: P.args, **kwargs: P.kwargs) -> T:
        with lock:
            return task(*args, **kwargs)

    return locked


def resident(data: torch.Tensor, device: torch.device) -> torch.Tensor:
    """The data on the device if they take under a third of its free memory; else where they are."""
    return data if device.type == "cpu" or data.nbytes > free_bytes(device) / 3 else data.to(device)
