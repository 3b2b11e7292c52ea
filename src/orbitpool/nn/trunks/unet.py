"""The segmenter's trunk: a U-Net that works at half resolution and outputs features at full resolution."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from orbitpool.kernels.processor import LANES
from orbitpool.nn.execution import fusion
from orbitpool.nn.execution.prepared import PreparesWeights
from orbitpool.nn.trunks.unet_prediction import PreparedUNet


def _layer(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, size, stride, (size - stride) // 2, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]


class UNet(PreparesWeights):
    """(batch, channel, height, width) → (batch, feature, height, width), for sides that `stride` divides.

    Narrow layers at full resolution wait on memory and gained nothing in accuracy, so the first layer
    strides, and the last predicts each 2 × 2 block's features. BatchNorm is the only normalisation, since it
    is the one that doesn't depend on the tile.
    """

    def __init__(self, channels: int, widths: Sequence[int], features: int) -> None:
        super().__init__()
        self.down, self.stride, self.halo = nn.ModuleList(), 2 ** len(widths), 2 ** len(widths)
        for level, (inputs, outputs) in enumerate(pairwise([channels, *widths])):
            depth = 1 if level < 2 else 2
            layers = [layer for _ in range(depth) for layer in _layer(outputs, outputs)]
            self.down.append(nn.Sequential(*_layer(inputs, outputs, 2 if level else 4, 2), *layers))
            self.halo += (depth + (level < len(widths) - 1)) * 2 ** (level + 1)
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.up = nn.ModuleList(nn.Sequential(*_layer(width, width)) for width in widths[:-1])
        self.out = nn.Conv2d(widths[0], 4 * features, 1)
        self._fits_kernels = not any(width % LANES for width in widths)

    def forward(self, x: Tensor) -> Tensor:
        predicting = not (self.training or torch.is_grad_enabled()) and x.is_cpu and fusion.eager()
        if predicting and self._fits_kernels and fusion.kernel_dtype(x, self.out.weight) == torch.float32:
            return self.prepared(PreparedUNet)(x)
        skips = []
        for down in self.down:
            skips.append(x := fusion.run(fusion.layers_of(down), x))
        for level in reversed(range(len(self.up))):
            x = F.interpolate(self.narrow[level](x), scale_factor=2) + skips[level]
            x = fusion.run(fusion.layers_of(self.up[level]), x)
        # A pixel shuffle, written on a channels-last view, where it is one plain pass over memory.
        weight, bias = (p.unflatten(0, (-1, 4)).transpose(0, 1).flatten(0, 1) for p in self.out.parameters())
        blocks = F.conv2d(x, weight, bias).permute(0, 2, 3, 1).unflatten(3, (2, -1)).transpose(2, 3)
        return blocks.reshape(x.shape[0], 2 * x.shape[2], 2 * x.shape[3], -1).permute(0, 3, 1, 2)
