"""Run a `Sequential` faster than layer by layer, with the same values and gradients.

Convolutions get channels-last input and absorb a BatchNorm that is not training. A convolution with a ReLU and
2 × 2 max-pooling goes to one fused kernel. Any other module, and any layer with a hook, is simply called.
"""

from functools import cache
from importlib.util import find_spec
from typing import Any, TypeGuard

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from orbitpool.kernels.ops import DIRECT, conv_pool
from orbitpool.nn.steerable import SteerableConv

Convolution = nn.Conv2d | SteerableConv
FUSED_WORK = 5e7  # Multiply-adds below which preparing a convolution costs more than it saves.
FUSED_TAPS = 2**19  # The most weights that fit in the cache beside an image. Larger convolutions are left to torch.


def _has_no_hooks(module: nn.Module) -> bool:
    """Whether the module has no hooks and no replaced `forward`, so that its call can be bypassed."""
    hooked = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    return not hooked and "forward" not in module.__dict__


def starts_with(layers: list[nn.Module], *kinds: type) -> bool:
    """Whether the list starts with exactly these classes."""
    first = layers[: len(kinds)]
    return [type(layer) for layer in first] == list(kinds) and all(_has_no_hooks(layer) for layer in first)


def _is_convolution(layer: nn.Module) -> TypeGuard[Convolution]:
    return type(layer) in (nn.Conv2d, SteerableConv) and _has_no_hooks(layer)


def layers_of(trunk: nn.Module) -> list[nn.Module]:
    """The trunk as a flat list of layers, with nested `Sequential`s unpacked."""
    if type(trunk) is nn.Sequential and _has_no_hooks(trunk):
        return [layer for child in trunk for layer in layers_of(child)]
    return [trunk]


def eager() -> bool:
    """False while torch traces or transforms the code, when tensors may have no memory to read."""
    return not (torch.compiler.is_compiling() or torch.jit.is_tracing() or torch._C._are_functorch_transforms_active())


@cache
def _triton_works(device: torch.device) -> bool:
    """Whether our Triton kernels run here. They need Ampere or later.

    Triton also needs a C compiler and Python's headers, which only a trial launch can confirm.
    """
    if not find_spec("triton") or torch.cuda.get_device_capability(device)[0] < 8:
        return False
    try:
        from orbitpool.kernels.probe_cuda import launches

        return launches(device)
    except Exception:  # A failed build raises whatever the compiler or the loader does.
        return False


def has_triton(x: Tensor) -> bool:
    """Whether Triton's kernels can run on x. They launch on the current GPU, so x must be there."""
    return x.is_cuda and eager() and x.device.index == torch.cuda.current_device() and _triton_works(x.device)


def wants_channels_last(layers: list[nn.Module], images: Tensor) -> bool:
    """Whether the caller chose that layout, for the images or for the first layer's weights."""
    first = layers[0] if layers else None
    weight = images if first is None or type(first) is nn.Conv2d else next(first.parameters(), images)
    return any(
        t.ndim == 4 and not t.is_contiguous() and t.is_contiguous(memory_format=torch.channels_last)
        for t in (images, weight)
    )


def kernel_dtype(x: Tensor, weight: Tensor) -> torch.dtype | None:
    """The dtype that a fused kernel would return for these operands, or None if no kernel applies."""
    if x.is_cpu:
        usable = eager() or (torch.compiler.is_compiling() and not torch.compiler.is_exporting())
    else:
        # The Triton kernels index with 32-bit integers.
        usable = has_triton(x) and x.numel() // x.shape[1] * len(weight) < 2**30
    if not usable or weight.dtype != torch.float32 or len(weight) % 8 or not x.numel():
        return None
    dtype = torch.get_autocast_dtype(x.device.type) if torch.is_autocast_enabled(x.device.type) else torch.float32
    return dtype if (x.is_cuda or dtype != torch.float16) and x.dtype in (torch.float32, dtype) else None


def call_kernel(operator: Any, *arguments: Any) -> tuple[Tensor, Tensor]:
    """Call a fused operator. Prediction calls its kernel directly, since the operator imports torch's compiler.

    That import takes seconds.
    """
    if eager() and not torch.is_grad_enabled() and type(arguments[0]) is Tensor:
        return DIRECT[operator](*arguments)
    return operator(*arguments)


def _is_2x2_pool(pool: nn.Module) -> bool:
    assert isinstance(pool, nn.MaxPool2d)
    settings = (pool.kernel_size, 2), (pool.stride, 2), (pool.padding, 0), (pool.dilation, 1)
    return all(got in (want, (want, want)) for got, want in settings) and not (pool.ceil_mode or pool.return_indices)


def _starts_with_relu_and_pool(rest: list[nn.Module]) -> bool:
    """Whether the next two layers are a ReLU and 2 × 2 max-pooling, in either order."""
    if starts_with(rest, nn.ReLU, nn.MaxPool2d):
        return _is_2x2_pool(rest[1])
    return starts_with(rest, nn.MaxPool2d, nn.ReLU) and _is_2x2_pool(rest[0])


def _fused(conv: Convolution, weight: Tensor, bias: Tensor | None, x: Tensor) -> Tensor | None:
    """The convolution, a ReLU and the pooling from one kernel, if there is one for these settings."""
    size = conv.kernel_size[0]
    pad = (size // 2 if conv.padding == "same" else 0) if isinstance(conv.padding, str) else conv.padding[0]
    plain = (conv.kernel_size, conv.stride, conv.dilation, conv.groups) == ((size, size), (1, 1), (1, 1), 1)
    even = conv.padding in ("valid", (pad, pad)) or (conv.padding == "same" and size % 2 == 1)
    fits = x.shape[1] == conv.in_channels and min(x.shape[2:]) + 2 * pad > size and weight.numel() <= FUSED_TAPS
    if not (plain and even and fits and (dtype := kernel_dtype(x, weight))):
        return None
    arguments = x.permute(0, 2, 3, 1), weight, weight.new_zeros(len(weight)) if bias is None else bias, pad, dtype
    if x.is_cpu:
        return call_kernel(conv_pool, *arguments)[0].permute(0, 3, 1, 2)
    from orbitpool.kernels import conv_pool_cuda

    return conv_pool_cuda.conv_pool(*arguments).permute(0, 3, 1, 2)


def folded(norm: Any, bias: Tensor | float = 0) -> tuple[Tensor, Tensor]:
    """The gain and shift that adding `bias`, then a BatchNorm that is not training, amount to."""
    gain = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
    return gain, norm.bias - gain * (norm.running_mean - bias)


def _convolve(conv: Convolution, rest: list[nn.Module], x: Tensor) -> tuple[Tensor, list[nn.Module]]:
    """Apply `conv` and whatever can be merged with it; also return the layers still to run."""
    weight, bias = conv.weight, conv.bias
    if x.is_cpu or torch.is_autocast_enabled(x.device.type):
        x = x.to(memory_format=torch.channels_last)
    work = 0 if torch.compiler.is_exporting() else x.numel() * weight.numel() / conv.in_channels / conv.stride[0] ** 2
    norm: Any = rest[0] if work >= FUSED_WORK and starts_with(rest, nn.BatchNorm2d) else None
    if norm is not None and not norm.training and norm.affine and norm.track_running_stats:
        gain, shift = folded(norm, 0 if bias is None else bias)
        weight, bias, rest = (weight * gain[:, None, None, None]).to(weight.dtype), shift.to(weight.dtype), rest[1:]
    pooling = _starts_with_relu_and_pool(rest)
    if pooling and work >= FUSED_WORK and (fused := _fused(conv, weight, bias, x)) is not None:
        return fused, rest[2:]
    y = F.conv2d(x, weight, bias, conv.stride, conv.padding, conv.dilation, conv.groups)
    if pooling:
        return F.max_pool2d(y, 2).relu_(), rest[2:]
    return (y.relu_(), rest[1:]) if starts_with(rest, nn.ReLU) else (y, rest)


def run(layers: list[nn.Module], x: Tensor, channels_last: bool = False) -> Tensor:
    """Apply the layers to x, fusing where possible. `channels_last` is the layout that third-party layers get."""
    layout = torch.channels_last if channels_last else torch.contiguous_format
    while layers:
        layer, *layers = layers
        if _is_convolution(layer) and layer.padding_mode == "zeros" and x.ndim == 4:
            x, layers = _convolve(layer, layers, x)
            continue
        third_party = layer._modules or not type(layer).__module__.startswith(("torch.nn.", "orbitpool."))
        if third_party and torch.is_tensor(x) and x.ndim == 4:
            x = x.contiguous(memory_format=layout)  # Someone else's layer may call `view`.
        x = layer(x)
    return x
