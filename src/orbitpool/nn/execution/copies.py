"""A trunk's features for all copies of a batch, computed in as few calls as possible."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from orbitpool.kernels.ops import linear_max
from orbitpool.nn.execution import fusion
from orbitpool.transforms import TransformSet
from orbitpool.transforms.warps import Fill

TABLE_PIXELS = 2**18  # The copying kernel looks up where each pixel comes from. This many take 8 MB of table.
FUSED_ROWS = 96  # With fewer rows, repacking the linear layer's weights costs more than fusing saves.
FUSED_COPIES = 255  # Winners are stored in a byte.


class Pooled(NamedTuple):
    """Features pooled over Φ."""

    values: Tensor
    """The pooled features, (batch, feature)."""
    winners: Tensor
    """The index of the copy that gave each maximum, (batch, feature). It is empty for a mean."""


class CopyFeatures(NamedTuple):
    """The copies' (transform, batch, feature) values. The last layers may be deferred, to fuse with the maximum."""

    inputs: Tensor
    closing: list[nn.Module]
    """The linear layer and ReLU that are still to be applied to `inputs`, if the trunk ends in those."""

    def max_over_copies(self) -> Pooled:
        x, linear = self.inputs, self.closing[0] if self.closing else None
        if isinstance(linear, nn.Linear) and x.shape[2] == linear.in_features:
            worthwhile = x.is_cpu and x.shape[0] * x.shape[1] >= FUSED_ROWS and 3 <= len(x) <= FUSED_COPIES
            if worthwhile and (dtype := fusion.kernel_dtype(x, linear.weight)):
                bias = linear.weight.new_zeros(linear.out_features) if linear.bias is None else linear.bias
                values, winners = fusion.call_kernel(linear_max, x, linear.weight, bias, dtype)
                # The kernel marks features that are zero in every copy. That is a tie, which the first copy wins.
                return Pooled(values, winners.masked_fill(winners == FUSED_COPIES, 0))
        values, winners = fusion.run(self.closing, x).max(0)
        return Pooled(values, winners)

    def mean_over_copies(self) -> Pooled:
        return Pooled(fusion.run(self.closing, self.inputs).mean(0), self.inputs.new_empty(0))


def ends_in_linear_relu(layers: list[nn.Module]) -> bool:
    return fusion.starts_with(layers[-2:], nn.Linear, nn.ReLU)


def features_of_copies(
    trunk: nn.Module, images: Tensor, members: TransformSet, fill: Fill, *, for_maximum: bool = True
) -> CopyFeatures:
    """The trunk's output for each member's copy of the images."""
    layers = fusion.layers_of(trunk)
    body, closing = (layers[:-2], layers[-2:]) if for_maximum and ends_in_linear_relu(layers) else (layers, [])
    channels_last = fusion.wants_channels_last(body, images)
    # A trunk that resizes its input is a large one. Copying takes a negligible share of its time, whereas loading the
    # copying kernel would take a third of a second.
    if _has_copying_kernel(images, members) and not hasattr(trunk, "working_pixels"):
        from orbitpool.kernels.copies import stacked_copies

        convolved = bool(body) and type(body[0]) is nn.Conv2d
        features = _features(body, stacked_copies(images, members, fill, channels_last or convolved), channels_last)
    else:
        features = features_of_each(body, members(images, fill=fill), channels_last)
    return CopyFeatures(features.view(len(members), images.shape[0], features.shape[1]), closing)


def _has_copying_kernel(images: Tensor, members: TransformSet) -> bool:
    """Whether the kernel that makes all copies in one pass applies."""
    if not (images.is_cpu and fusion.eager() and images.dtype == torch.float32 and members.built_in):
        return False
    height, width = images.shape[2:]
    return height == width and not images.requires_grad and 1 < len(members) <= TABLE_PIXELS // max(1, height * width)


def _features(layers: list[nn.Module], batch: Tensor, channels_last: bool) -> Tensor:
    output = fusion.run(layers, batch, channels_last)
    if not torch.is_tensor(output) or output.ndim != 2 or output.shape[0] != batch.shape[0]:
        got = tuple(output.shape) if torch.is_tensor(output) else type(output).__name__
        raise ValueError(
            f"TIPool needs one vector an image, but the trunk turned {tuple(batch.shape)} into {got}. "
            "End it with Flatten or global pooling; for feature maps use DenseTIPool."
        )
    return output


def features_of_each(layers: list[nn.Module], copies: list[Tensor], channels_last: bool = False) -> Tensor:
    """The trunk's output for all copies, in order. Copies of one shape share one call."""
    by_shape: dict[tuple[int, ...], list[int]] = {}
    for index, copy in enumerate(copies):
        by_shape.setdefault(tuple(copy.shape[2:]), []).append(index)
    parts: dict[int, Tensor] = {}
    layout = torch.channels_last if channels_last else torch.contiguous_format
    for indices in by_shape.values():
        output = _features(
            layers, torch.cat([copies[index] for index in indices]).contiguous(memory_format=layout), channels_last
        )
        if len(by_shape) == 1:
            return output
        parts.update(zip(indices, output.unflatten(0, (len(indices), -1)), strict=True))
    return torch.cat([parts[index] for index in range(len(copies))])
