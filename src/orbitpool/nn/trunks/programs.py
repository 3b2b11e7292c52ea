"""The three default trunks as programs for the 8-bit kernels. Each function follows the `forward` of timm's model."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from orbitpool.kernels.quantised.builder import Builder, Map
from orbitpool.kernels.quantised.instructions import Activation
from orbitpool.kernels.quantised.program import Program
from orbitpool.nn.execution.fusion import folded
from orbitpool.nn.trunks.pretrained import PretrainedTrunk
from orbitpool.nn.trunks.timm_models import CONVNEXT, DINOV2, RESNET
from orbitpool.transforms.framing import resampling_matrix


def _layer(
    build: Builder, x: Map, layer: Any, gain: Tensor | None = None, shift: Tensor | float = 0, **options: Any
) -> Map:
    """A convolution or linear layer whose outputs are then multiplied by `gain` and moved by `shift`."""
    weight, bias = layer.weight, torch.zeros(len(layer.weight)) if layer.bias is None else layer.bias
    if gain is not None:
        weight, bias = weight * gain.view(-1, *[1] * (weight.ndim - 1)), bias * gain + shift
    options["stride"] = getattr(layer, "stride", [1])[0]
    if x is not build.picture:
        return build.convolve(
            build.pad(x, getattr(layer, "padding", [0])[0]), weight, bias, layer.input_gain, **options
        )
    # The image may have far more than 8 bits of range, so it isn't quantised. A grey one is three equal channels.
    return build.convolve(x, weight.sum(1, keepdim=True) if x.channels == 1 else weight, bias, None, **options)


def _normalised(build: Builder, x: Map, norm: Any) -> Map:
    return build.normalise(x, norm.weight, norm.bias, norm.eps)


def _mlp(build: Builder, x: Map, mlp: Any, gain: Tensor, residual: Map) -> Map:
    return _layer(build, _layer(build, x, mlp.fc1, activation=Activation.GELU), mlp.fc2, gain, residual=residual)


def _resnet(build: Builder, model: Any) -> Iterator[Map]:
    def convolved(x: Map, conv: Any, norm: Any, **options: Any) -> Map:
        return _layer(build, x, conv, *folded(norm), **options)

    x = convolved(build.picture, model.conv1, model.bn1, activation=Activation.RELU)
    yield x
    x = build.max_pool(build.pad(x, 1), 3, 2)
    for stage in model.layer1, model.layer2, model.layer3, model.layer4:
        for block in stage:
            shortcut = convolved(x, *block.downsample) if block.downsample else x
            x = convolved(x, block.conv1, block.bn1, activation=Activation.RELU)
            x = convolved(x, block.conv2, block.bn2, activation=Activation.RELU, residual=shortcut)
        yield x


def _convnext(build: Builder, model: Any) -> Iterator[Map]:
    stem, norm = model.stem
    x = _normalised(build, _layer(build, build.picture, stem), norm)
    for index, stage in enumerate(model.stages):
        if index:
            norm, conv = stage.downsample
            x = _layer(build, _normalised(build, x, norm), conv)
        for block in stage.blocks:
            mixed = _normalised(build, build.depthwise(x, block.conv_dw.weight, block.conv_dw.bias), block.norm)
            x = _mlp(build, mixed, block.mlp, block.gamma, x)
        yield x


def _transformer(build: Builder, model: Any) -> Iterator[Map]:
    embeddings = model.pos_embed[0].clone()
    embeddings[0] += model.cls_token[0, 0]
    x = build.tokens(_layer(build, build.picture, model.patch_embed.proj), embeddings)
    for block in model.blocks:
        attention, gain = block.attn, torch.ones(3 * x.channels)
        gain[: x.channels] = attention.scale
        projected = _layer(build, _normalised(build, x, block.norm1), attention.qkv, gain)
        attended = build.attend(projected, attention.head_dim)
        x = _layer(build, attended, attention.proj, block.ls1.gamma, residual=x)
        x = _mlp(build, _normalised(build, x, block.norm2), block.mlp, block.ls2.gamma, x)
        yield x


# For each model, the function that yields its layers' maps, and the padding of its first convolution.
ARCHITECTURES = {RESNET: (_resnet, 3), CONVNEXT: (_convnext, 0), DINOV2: (_transformer, 0)}


@torch.no_grad()
def write_down(trunk: PretrainedTrunk, channels: int, side: int, builder: Any) -> tuple[Any, list[Any]]:
    """A `Builder`, or a class with the same methods, that holds the trunk; and the features to `finish` it with.

    It is for images of this side that `program_input` has left with this many channels.
    """
    layers_of, margin = ARCHITECTURES[trunk.name]
    build = builder(resampling_matrix(side, trunk.size, trunk.size * trunk.zoom / side, True), channels, margin)
    class_tokens, pooled, indices = [], list[tuple[Map, np.ndarray]](), trunk.options["indices"]
    for index, x in zip(range(indices[-1] + 1), layers_of(build, trunk.model), strict=False):
        if index not in indices:
            continue
        width, map_side = trunk.map_shapes[indices.index(index)]
        each = np.arange(width)
        if trunk.name == DINOV2:
            x = _normalised(build, x, trunk.model.norm)
            class_tokens.append((x, each))
        evenly = torch.full((map_side**2, 2, width), 1 / map_side**2)
        sums = build.pool_regions(x, trunk.region_weights(indices.index(index), map_side) if trunk.pools else evenly)
        regions_then_maxima = np.r_[np.c_[each, each + x.channels].ravel(), each + 2 * x.channels]
        pooled.append((sums, regions_then_maxima if trunk.pools else each))
    return build, class_tokens + pooled


def program_of(trunk: PretrainedTrunk, channels: int, side: int) -> Program:
    build, features = write_down(trunk, channels, side, Builder)
    return build.finish(features)
