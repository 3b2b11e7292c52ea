"""Layers that compute each filter at eight angles in one pass (after Weiler, Hamprecht and Storath, 2018).

Channels are ordered (angle, field). A quarter turn of the image turns every map and moves it two angles on.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

ANGLES = 8


def _basis(size: int) -> Tensor:
    """The filter basis, (angle, function, pixel).

    Its functions are Gaussian rings times low angular frequencies, which the pixel grid can represent at any angle.
    """
    offsets = torch.arange(size, dtype=torch.float64) - size // 2
    radius, direction = torch.hypot(offsets[:, None], offsets), torch.atan2(-offsets[:, None], offsets)
    direction = direction - torch.arange(ANGLES)[:, None, None].double() * (2 * math.pi / ANGLES)
    functions = [(radius == 0).expand_as(direction).double()]
    for ring in range(1, size // 2 + 1):
        profile = (-((radius - ring) / (0.4 if ring == size // 2 > 1 else 0.6)).square() / 2).exp() * (radius > 0)
        functions.append(profile.expand_as(direction))
        functions += [profile * wave(k * direction) for k in range(1, ring + 2) for wave in (torch.cos, torch.sin)]
    basis = torch.stack(functions, dim=1).flatten(2)
    return (basis / basis.square().sum(2, keepdim=True).mean(0).sqrt()).float()


class SteerableConv(nn.Module):
    """A steerable convolution from `inputs` fields, or with `first` from an image's channels, to `outputs` fields.

    A field is one filter's responses at all eight angles.

    It has the attributes of the `Conv2d` that it amounts to, so that it can be fused like one.
    """

    basis: Tensor
    relative: Tensor
    bias, stride, dilation, groups, padding_mode = None, (1, 1), (1, 1), 1, "zeros"

    def __init__(self, inputs: int, outputs: int, size: int, padding: int, *, first: bool = False) -> None:
        super().__init__()
        given = 1 if first else ANGLES
        self.in_channels, self.kernel_size, self.padding = given * inputs, (size, size), (padding, padding)
        self.register_buffer("basis", _basis(size), persistent=False)
        relative = (torch.arange(given) - torch.arange(ANGLES)[:, None]) % given
        self.register_buffer("relative", relative, persistent=False)
        shape = outputs, given, inputs, self.basis.shape[1]
        self.mixture = nn.Parameter(torch.randn(shape) / math.prod(shape[1:]) ** 0.5)

    @property
    def weight(self) -> Tensor:
        with torch.autocast(self.basis.device.type, enabled=False):
            mixtures = self.mixture.index_select(1, self.relative.flatten()).unflatten(1, (ANGLES, -1))
            taps = mixtures.transpose(0, 1).flatten(1, 3) @ self.basis
        return taps.view(-1, self.in_channels, *self.kernel_size)

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.weight, padding=self.padding)


class FieldNorm(nn.BatchNorm2d):
    """BatchNorm with one scale and one running average for all angles of a field."""

    def forward(self, x: Tensor) -> Tensor:
        shared: Any = self.running_mean, self.running_var, self.weight, self.bias
        mean, variance, weight, bias = (values.repeat(ANGLES) for values in shared)
        y = F.batch_norm(x, mean, variance, weight, bias, self.training, 0.1, self.eps)
        if self.training:
            for kept, found in zip(shared, (mean, variance), strict=False):
                kept.copy_(found.view(ANGLES, -1).mean(0))
        return y


class OverAngles(nn.Module):
    """Each field's maximum over the angles, averaged over space: the same under every quarter turn."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).unflatten(3, (ANGLES, -1)).amax(3).mean((1, 2))
