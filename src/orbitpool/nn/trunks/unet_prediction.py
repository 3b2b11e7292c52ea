"""The U-Net's forward pass on the tuned kernels, for prediction on a CPU."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from orbitpool.kernels.dense_products import PatchProduct
from orbitpool.kernels.winograd import WinogradConvolution
from orbitpool.nn.execution.fusion import folded


def _weights(layers: nn.Module) -> list[tuple[Tensor, Tensor]]:
    """The weight and bias of each run of a convolution, a BatchNorm and a ReLU."""
    found: list[Any] = list(layers.children())
    gains_and_shifts = map(folded, found[1::3])
    pairs = zip(found[::3], gains_and_shifts, strict=True)
    return [(conv.weight * gain[:, None, None, None], shift) for conv, (gain, shift) in pairs]


class PreparedUNet:
    """A `UNet`'s weights as they are now, laid out for the kernels."""

    def __init__(self, unet: Any) -> None:
        self.down = [
            (PatchProduct.of(*first, stride=2, relu=True), [WinogradConvolution.of(*layer) for layer in others])
            for first, *others in map(_weights, unet.down)
        ]
        self.up = [
            (PatchProduct.of(narrow.weight, narrow.bias), WinogradConvolution.of(*_weights(up)[0]))
            for narrow, up in zip(unet.narrow, unet.up, strict=True)
        ]
        self.out = PatchProduct.of(unet.out.weight, unet.out.bias, upscale=2)

    def __call__(self, images: Tensor) -> Tensor:
        x, skips = F.pad(images.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1)), []
        for halve, convolutions in self.down:
            x = halve(x)
            for convolve in convolutions:
                x = convolve(x)
            skips.append(x)
        skips.pop()
        for narrow, convolve in reversed(self.up):
            x = convolve(skips.pop(), narrow(x))
        return self.out(x).permute(0, 3, 1, 2)
