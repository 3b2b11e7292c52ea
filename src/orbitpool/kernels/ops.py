"""The fused layers as torch operators, so that autograd and `torch.compile` can use them.

Numba is imported on the first call, which keeps it out of programs that never fuse a layer.
"""

from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op


def pooled_size(side: int, weight: Tensor, pad: int) -> int:
    """The length of a side after the convolution and 2 × 2 pooling."""
    return (side + 2 * pad - weight.shape[-1] + 1) // 2


def _conv_pool(x: Tensor, weight: Tensor, bias: Tensor, pad: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """max_pool2d(relu(conv2d(x)), 2) and its winners. Images are (batch, height, width, channel)."""
    from orbitpool.kernels.conv_pool import forward

    return forward(x.contiguous(), weight, bias.contiguous(), pad, dtype)


@custom_op("orbitpool::conv_pool_backward", mutates_args=(), device_types="cpu")
def _conv_pool_backward(grad: Tensor, x: Tensor, weight: Tensor, won: Tensor, to_input: bool, pad: int) -> list[Tensor]:
    from orbitpool.kernels.conv_pool import backward

    return backward(grad.contiguous(), x.contiguous(), weight, won.contiguous(), pad, to_input)


def _linear_max(x: Tensor, weight: Tensor, bias: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """relu(linear(x)).max(0) for x of (transform, batch, input), with at most 255 transforms."""
    from orbitpool.kernels.linear_max import forward

    return forward(x.contiguous(), weight.contiguous(), bias.contiguous(), dtype)


@custom_op("orbitpool::linear_max_backward", mutates_args=(), device_types="cpu")
def _linear_max_backward(grad: Tensor, x: Tensor, weight: Tensor, won: Tensor, to_input: bool) -> list[Tensor]:
    from orbitpool.kernels.linear_max import backward

    return backward(grad, x.contiguous(), weight.contiguous(), won, to_input)


conv_pool = custom_op("orbitpool::conv_pool", _conv_pool, mutates_args=(), device_types="cpu")
linear_max = custom_op("orbitpool::linear_max", _linear_max, mutates_args=(), device_types="cpu")
# Each operator's plain function, for calls that bypass torch's dispatcher.
DIRECT: dict[Any, Any] = {conv_pool: _conv_pool, linear_max: _linear_max}


@conv_pool.register_fake
def _(x: Tensor, weight: Tensor, bias: Tensor, pad: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    sides = [pooled_size(side, weight, pad) for side in x.shape[1:3]]
    shape = x.shape[0], *sides, weight.shape[0]
    return x.new_empty(shape, dtype=dtype), x.new_empty(shape, dtype=torch.uint8)


@linear_max.register_fake
def _(x: Tensor, weight: Tensor, bias: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    shape = x.shape[1], weight.shape[0]
    return x.new_empty(shape, dtype=dtype), x.new_empty(shape, dtype=torch.uint8)


def _gradient_shapes(grad: Tensor, x: Tensor, weight: Tensor, won: Tensor, to_input: bool, *_: int) -> Any:
    return [x.new_empty(x.shape if to_input else 0), weight.new_empty(weight.shape), weight.new_empty(len(weight))]


def _register_gradient(forward: Any, backward: Any) -> None:
    def remember(ctx: Any, inputs: Any, output: Any) -> None:
        x, weight, _, *ctx.options, _ = inputs
        ctx.save_for_backward(x, weight, output[1])

    def gradients(ctx: Any, grad: Tensor, _: Tensor) -> Any:
        to_input = ctx.needs_input_grad[0]
        grad_x, grad_weight, grad_bias = backward(grad, *ctx.saved_tensors, to_input, *ctx.options)
        return grad_x if to_input else None, grad_weight, grad_bias, *[None] * (len(ctx.options) + 1)

    backward.register_fake(_gradient_shapes)
    forward.register_autograd(gradients, setup_context=remember)


_register_gradient(conv_pool, _conv_pool_backward)
_register_gradient(linear_max, _linear_max_backward)


def _register_plain_gradient(forward: Any, backward: Any) -> None:
    """For an operator whose backward pass takes the gradient and the first two inputs."""
    forward.register_autograd(
        lambda ctx, grad: tuple(backward(grad, *ctx.saved_tensors)),
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs[:2]),
    )


@custom_op("orbitpool::depthwise", mutates_args=(), device_types="cpu")
def depthwise(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A 7 × 7 convolution of each channel alone, for float32 (batch, height, width, channel). It keeps the size."""
    from orbitpool.kernels.depthwise import forward

    return forward(x, weight, bias)


@custom_op("orbitpool::depthwise_backward", mutates_args=(), device_types="cpu")
def _depthwise_backward(grad: Tensor, x: Tensor, weight: Tensor) -> list[Tensor]:
    from orbitpool.kernels.depthwise import backward

    return backward(grad, x, weight)


depthwise.register_fake(lambda x, weight, bias: x.new_empty(x.shape))
_depthwise_backward.register_fake(lambda grad, x, weight: _gradient_shapes(grad, x, weight, grad, True))
_register_plain_gradient(depthwise, _depthwise_backward)


@custom_op("orbitpool::biased_gelu", mutates_args=(), device_types="cpu")
def biased_gelu(x: Tensor, bias: Tensor) -> Tensor:
    """gelu(x + bias), for (row, channel) with a multiple of 16 channels and a float32 bias."""
    from orbitpool.kernels.gelu import apply

    return apply(x, bias, x.new_empty(0))


@custom_op("orbitpool::biased_gelu_backward", mutates_args=(), device_types="cpu")
def _biased_gelu_backward(grad: Tensor, x: Tensor, bias: Tensor) -> list[Tensor]:
    from orbitpool.kernels.gelu import apply

    return [result := apply(x, bias, grad), result.sum(0).float()]


biased_gelu.register_fake(lambda x, bias: x.new_empty(x.shape))
_biased_gelu_backward.register_fake(lambda grad, x, bias: [x.new_empty(x.shape), bias.new_empty(bias.shape)])
_register_plain_gradient(biased_gelu, _biased_gelu_backward)
