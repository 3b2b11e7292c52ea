"""Faster versions of the layers that timm's models spend their time in on a CPU.

Those that overwrite their input do so because mapping fresh memory for a wide layer costs more than its arithmetic.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from orbitpool.kernels.ops import biased_gelu, depthwise
from orbitpool.nn.execution.fusion import eager, folded


class ConvolvedLinear(nn.Linear):
    """A linear layer run as a 1 × 1 convolution on a CPU: torch's float32 `linear` is half as fast on AMD."""

    def forward(self, x: Tensor) -> Tensor:
        if not (x.is_cpu and x.dtype == torch.float32 and x.numel() and eager()) or torch.is_autocast_enabled("cpu"):
            return super().forward(x)
        rows = x.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        return F.conv2d(rows, self.weight[..., None, None], self.bias).permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


class TrainingMlp(nn.Module):
    """ConvNeXt's two 1 × 1 convolutions. In bfloat16 on a CPU they run as linear layers, which train twice as fast."""

    def __init__(self, mlp: Any) -> None:
        super().__init__()
        self.fc1, self.act, self.fc2 = mlp.fc1, mlp.act, mlp.fc2

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and x.is_cpu and torch.is_autocast_enabled("cpu") and eager()):
            return self.fc2(self.act(self.fc1(x)))
        pixels = x.permute(0, 2, 3, 1)
        hidden = biased_gelu(F.linear(pixels.flatten(0, 2), self.fc1.weight.flatten(1)), self.fc1.bias)
        return F.linear(hidden, self.fc2.weight.flatten(1), self.fc2.bias).view(pixels.shape).permute(0, 3, 1, 2)

    @staticmethod
    def can_replace(mlp: Any) -> bool:
        convolved = type(mlp.fc1) is nn.Conv2d and mlp.fc1.bias is not None and len(mlp.fc1.bias) % 16 == 0
        return convolved and type(mlp.act) is OverwritingGELU and type(mlp.norm) is nn.Identity


class TrainingDepthwise(nn.Conv2d):
    """A depthwise 7 × 7 convolution that trains through a kernel of our own on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and x.is_cpu and self.weight.dtype == torch.float32 and eager()):
            return super().forward(x)
        return depthwise(x.float().permute(0, 2, 3, 1), self.weight, self.bias).permute(0, 3, 1, 2)

    @staticmethod
    def can_replace(layer: nn.Module) -> bool:
        if type(layer) is not nn.Conv2d or layer.bias is None or layer.padding_mode != "zeros":
            return False
        geometry = layer.kernel_size, layer.padding, layer.stride, layer.dilation
        return (
            geometry == ((7, 7), (3, 3), (1, 1), (1, 1)) and layer.groups == layer.in_channels == len(layer.bias) >= 16
        )


class OverwritingGELU(nn.Module):
    """A GELU that works in place when no gradient is needed."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.aten.gelu_(x) if eager() and not x.requires_grad else F.gelu(x)


class OverwritingNorm(nn.BatchNorm2d):
    """A BatchNorm that works in place during prediction."""

    def forward(self, x: Tensor) -> Tensor:
        if self.training or torch.is_grad_enabled() or x.dtype != torch.float32 or not eager():
            return super().forward(x)
        gain, shift = folded(self)
        return torch.addcmul(shift[:, None, None], x, gain[:, None, None], out=x)


def use_faster_layers(model: nn.Module) -> None:
    """Swap the faster layers into a timm model.

    Inputs are overwritten only where nothing else reads them: inside an MLP, and in a plain ResNet.
    """
    from timm.layers import GELU, Mlp
    from timm.models import ResNet
    from timm.models.convnext import ConvNeXtBlock

    for layer in list(model.modules()):
        if type(layer) is nn.Linear:
            layer.__class__ = ConvolvedLinear
        elif TrainingDepthwise.can_replace(layer):
            layer.__class__ = TrainingDepthwise
        elif type(layer) is nn.BatchNorm2d and type(model) is ResNet:
            layer.__class__ = OverwritingNorm
        elif type(layer) is Mlp and (type(layer.act) is GELU or getattr(layer.act, "approximate", None) == "none"):
            layer.act = OverwritingGELU()
    for block in list(model.modules()):
        if type(block) is ConvNeXtBlock and type(block.mlp) is Mlp and TrainingMlp.can_replace(block.mlp):
            block.add_module("mlp", TrainingMlp(block.mlp))


class SumsAndMaxima(torch.autograd.Function):
    """Each channel's sums under fixed (region, pixel) weights, and its maximum, for channels-last maps.

    Left to autograd, the two gradients take several passes over the maps and a change of layout. Here they take one.
    """

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        maxima, winners = F.max_pool2d(maps, maps.shape[2:], return_indices=True)
        weights, ctx.size = weights.to(maps.dtype), maps.shape[2:]
        ctx.save_for_backward(weights, winners.flatten(1))
        with torch.autocast(maps.device.type, enabled=False):
            return (weights @ maps.flatten(2).mT).mT.flatten(1), maxima.flatten(1)

    @staticmethod
    def backward(ctx: Any, of_sums: Tensor, of_maxima: Tensor) -> tuple[Tensor, None]:
        weights, winners = ctx.saved_tensors
        gradient = weights.T @ of_sums.unflatten(1, (-1, len(weights))).mT.contiguous()  # (batch, pixel, channel)
        gradient.scatter_add_(1, winners[:, None], of_maxima[:, None])
        return gradient.unflatten(1, ctx.size).permute(0, 3, 1, 2), None
