"""A linear layer at the processor's full float32 rate."""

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


def convolve_linears(model: nn.Module) -> None:
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = ConvolvedLinear
