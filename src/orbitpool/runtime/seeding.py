"""Reproducible random numbers that don't disturb the caller's random state."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import ParamSpec, TypeVar

import torch

from orbitpool.runtime.torch_state import repeatable

P = ParamSpec("P")
T = TypeVar("T")


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[Callable[[int], None]]:
    """Make the block reproducible for one seed, and leave the caller's random state as it was.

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
    """Serialise calls of a seeded task. joblib may run them in threads, which share torch's random state."""
    lock = threading.Lock()

    @wraps(task)
    def locked(*args: P.args, **kwargs: P.kwargs) -> T:
        with lock:
            return task(*args, **kwargs)

    return locked
