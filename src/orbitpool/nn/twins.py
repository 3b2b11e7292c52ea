"""Faster twins of the layers that a pretrained transformer or ConvNeXt spends its time in on a CPU."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from orbitpool.nn.fusion import eager


class ConvolvedLinear(nn.Linear):
    """Computed as a 1 × 1 convolution on a CPU: torch's float32 `linear` runs at half that rate on AMD processors."""

    def forward(self, x: Tensor) -> Tensor:
        if not (x.is_cpu and x.dtype == torch.float32 and x.numel() and eager()) or torch.is_autocast_enabled("cpu"):
            return super().forward(x)
        rows = x.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        return F.conv2d(rows, self.weight[..., None, None], self.bias).permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


class OverwritingGELU(nn.Module):
    """In place where it can be: mapping fresh memory for a block's widest layer costs more than the function."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.aten.gelu_(x) if eager() and not x.requires_grad else F.gelu(x)


def use_twins(model: nn.Module) -> None:
    from timm.layers import GELU, Mlp

    for layer in list(model.modules()):
        if type(layer) is nn.Linear:
            layer.__class__ = ConvolvedLinear
        elif type(layer) is Mlp and type(layer.act) in (GELU, nn.GELU):  # Nothing else reads this one's input.
            layer.act = OverwritingGELU() if getattr(layer.act, "approximate", "none") == "none" else layer.act
