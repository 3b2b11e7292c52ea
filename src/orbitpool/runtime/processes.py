"""Several processes on one job, as torchrun starts them. With one process, none of this needs `torch.distributed`."""

import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from orbitpool.errors import InputError
from orbitpool.runtime.devices import pick_device

T = TypeVar("T")
# The timeout is long because one process can finish its share of a prediction days before another. A process that dies
# is still noticed at once.
TIMEOUT = timedelta(days=14)


def _in_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def rank() -> int:
    return dist.get_rank() if _in_group() else 0


def processes() -> int:
    return dist.get_world_size() if _in_group() else 1


def own_share(count: int) -> range:
    """This process's part of `range(count)`."""
    return range(count * rank() // processes(), count * (rank() + 1) // processes())


def wait_for_all() -> None:
    if processes() > 1:
        dist.barrier()


def gathered(parts: list[T]) -> list[T]:
    """The lists of all processes, concatenated in order of rank."""
    lists = [parts] * processes()
    if len(lists) > 1:
        dist.all_gather_object(lists, parts)
    return [part for found in lists for part in found]


class _SumOverProcesses(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        dist.all_reduce(total := values.clone(memory_format=torch.contiguous_format))
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _SumOverProcesses.apply(gradient)


def summed_over_processes(values: Tensor) -> Tensor:
    """The sum of every process's `values`, with a gradient."""
    return _SumOverProcesses.apply(values) if processes() > 1 else values


def device_and_backend(device: torch.device, local_rank: int, local_processes: int) -> tuple[torch.device, str]:
    """The device of one of a machine's processes, and the `torch.distributed` backend to use.

    NCCL needs a GPU for each process. Gloo lets them share GPUs, but can't send tensors from Apple's.
    """
    if device.type != "cuda":
        return torch.device("cpu"), "gloo"
    if device.index is not None:
        return device, "gloo"
    gpus = torch.cuda.device_count()
    backend = "nccl" if local_processes <= gpus and dist.is_nccl_available() else "gloo"
    return torch.device("cuda", local_rank % gpus), backend


@contextmanager
def process_group(device: str) -> Iterator[str]:
    """Join the other processes that torchrun started, if there are any. Yields this process's device."""
    if int(os.environ.get("WORLD_SIZE", "1")) < 2 or "RANK" not in os.environ:
        yield device
        return
    if not dist.is_available():
        raise InputError("This build of torch can't share work between processes. Run the command without torchrun.")
    local = int(os.environ.get("LOCAL_RANK", "0")), int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    own, backend = device_and_backend(pick_device(device), *local)
    if own.type == "cuda":
        torch.cuda.set_device(own)
    # Optimisers import this module of torch's, whose default arguments keep the group that exists at that moment. Its
    # threads would then outlive `destroy_process_group`, and could abort the interpreter as it exits.
    importlib.import_module("torch.distributed.nn.functional")
    dist.init_process_group(backend, timeout=TIMEOUT)
    try:
        yield str(own)
    except RuntimeError as error:
        if isinstance(error, dist.DistError) or "gloo" in str(error).lower():
            raise InputError("Another process of this job has stopped. Start it again with --resume.") from error
        raise
    finally:
        dist.destroy_process_group()
