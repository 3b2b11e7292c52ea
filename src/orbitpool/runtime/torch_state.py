"""Shield training and prediction from torch's process-wide settings, and leave them as the caller had them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


@contextmanager
def _setting(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def _true_float32(operation: Any) -> Iterator[None]:
    """Force full float32 through one of torch's `fp32_precision` switches.

    The older flags can't be used, since they raise an error once a program has set these switches.
    """
    before = operation.fp32_precision
    if before in ("none", "ieee"):
        yield
        return
    operation.fp32_precision = "ieee"
    try:
        yield
    finally:
        operation.fp32_precision = "none"  # If the value was inherited from a wider switch, it stays inherited.
        if operation.fp32_precision != before:
            operation.fp32_precision = before


@contextmanager
def torch_defaults() -> Iterator[None]:
    """Within the block, new tensors are float32, on the CPU and usable with autograd, and CPU precision is full."""
    backends: Any = torch.backends
    with ExitStack() as stack:
        if (dtype := torch.get_default_dtype()) != torch.float32:
            torch.set_default_dtype(torch.float32)
            stack.callback(torch.set_default_dtype, dtype)
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        if torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(False))
        if torch.is_autocast_enabled("cpu"):
            stack.enter_context(torch.autocast("cpu", enabled=False))
        for operation in backends.mkldnn.matmul, backends.mkldnn.conv:
            stack.enter_context(_true_float32(operation))
        yield


@contextmanager
def repeatable(device: torch.device, *, tf32: bool) -> Iterator[None]:
    """Make a GPU deterministic and turn off the caller's autocast. With `tf32` false, use full float32 throughout."""
    backends: Any = torch.backends
    with ExitStack() as stack:
        stack.enter_context(torch_defaults())
        if device.type != "cpu":
            stack.enter_context(torch.autocast(device.type, enabled=False))
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))  # Triton launches its kernels on the current GPU.
            stack.enter_context(_setting(backends.cudnn, "deterministic", True))
            stack.enter_context(_setting(backends.cudnn, "benchmark", False))
            for operation in [backends.cuda.matmul, *[backends.cudnn.conv] * (not tf32)]:
                stack.enter_context(_true_float32(operation))
        yield
