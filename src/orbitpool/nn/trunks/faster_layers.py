"""Faster versions of the layers that timm's models spend their time in on a CPU.

Those that overwrite their input do so because mapping fresh memory for a wide layer costs more than its arithmetic.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from orbitpool.nn.execution.fusion import eager, folded


class ConvolvedLinear(nn.Linear):
    """A linear layer run as a 1 × 1 convolution on a CPU: torch's float32 `linear` is half as fast on AMD."""

    def forward(self, x: Tensor) -> Tensor:
        if not (x.is_cpu and x.dtype == torch.float32 and x.numel() and eager()) or torch.is_autocast_enabled("cpu"):
            return super().forward(x)
        rows = x.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        return F.conv2d(rows, self.weight[..., None, None], self.bias).permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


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

    for layer in list(model.modules()):
        if type(layer) is nn.Linear:
            layer.__class__ = ConvolvedLinear
        elif type(layer) is nn.BatchNorm2d and type(model) is ResNet:
            layer.__class__ = OverwritingNorm
        elif type(layer) is Mlp and (type(layer.act) is GELU or getattr(layer.act, "approximate", None) == "none"):
            layer.act = OverwritingGELU()
