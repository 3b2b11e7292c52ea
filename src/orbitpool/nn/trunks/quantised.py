"""A pretrained trunk that predicts in 8-bit integers on processors that have instructions for it.

Its weights are rounded to 8 bits once it is trained, and are kept as float32. Every device and an exported model
therefore compute the same network, and differ only in whether and how each layer's input is rounded too.
"""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from orbitpool.kernels.quantised.weights import rounded_rows
from orbitpool.nn.execution.fusion import eager
from orbitpool.nn.execution.prepared import PreparesWeights
from orbitpool.nn.trunks.pretrained import PretrainedTrunk

# A channel with large inputs would take all of the input's 8 bits, and one with large weights all of the weights'.
# Scaling it by weight^0.4 / input^0.6 shares the loss between the two (SmoothQuant: Xiao et al., 2023).
INPUT_EXPONENT = 0.6
QUIET_CHANNEL = 0.1  # A channel's size counts as at least this share of the mean, in case other images excite it.


def _by_input_channel(values: Tensor, weight: Tensor) -> Tensor:
    return values.view(-1, *[1] * (weight.ndim - 2))


class QuantisedTrunk(PretrainedTrunk, PreparesWeights):
    """One of the default trunks. Its layers have an `input_gain` for each channel, by which they are quantised."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        for layer in self._quantised_layers():
            layer.register_buffer("input_gain", torch.ones(layer.weight.shape[1]))

    def _quantised_layers(self) -> list[Any]:
        """Every matrix product but the first, which reads the image."""
        layers = [layer for layer in self.model.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
        return [layer for layer in layers[1:] if getattr(layer, "groups", 1) == 1]

    @torch.no_grad()
    def quantise(self, images: Tensor) -> None:
        """Set the input gains from a few typical images, and round the weights."""
        sizes: dict[Any, Tensor] = {}

        def measure(layer: nn.Module, inputs: tuple[Tensor]) -> None:
            rows = inputs[0].movedim(1, -1) if isinstance(layer, nn.Conv2d) else inputs[0]
            # The fourth moment is nearly as sensitive to rare large values as the maximum, and far steadier.
            sizes[layer] = rows.flatten(0, -2).square().square_().mean(0) ** 0.25

        with ExitStack() as hooks:
            for layer in self._quantised_layers():
                hooks.enter_context(layer.register_forward_pre_hook(measure))
            PretrainedTrunk.forward(self.eval(), images)
        for layer, size in sizes.items():
            weight = layer.weight
            size = size + QUIET_CHANNEL * size.mean() + 1e-12
            rows = nn.functional.normalize((weight * _by_input_channel(size, weight)).flatten(1)).view(weight.shape)
            columns = rows.transpose(0, 1).flatten(1).norm(dim=1) / size
            gain = (columns + QUIET_CHANNEL * columns.mean() + 1e-12) ** (1 - INPUT_EXPONENT) / size**INPUT_EXPONENT
            layer.input_gain = gain / gain.mean()
            gains = _by_input_channel(layer.input_gain, weight)
            channels_last = (weight / gains).movedim(1, -1)
            whole, steps = rounded_rows(channels_last.flatten(1))
            weight.copy_((whole * steps[:, None]).view(channels_last.shape).movedim(-1, 1) * gains)

    def program_input(self, images: Tensor) -> Tensor:
        """A program takes a grey image as it is, where the model takes it three times."""
        return images if images.shape[1] == 1 else self.in_triplets(images)

    def forward(self, images: Tensor) -> Tensor:
        predicting = not (self.training or torch.is_grad_enabled()) and eager()
        if predicting and images.is_cpu and images.dtype == torch.float32:
            from orbitpool.kernels.processor import WORD_DOT
            from orbitpool.nn.trunks.programs import program_of

            if WORD_DOT:
                inputs = self.program_input(images)
                return self.prepared(program_of, *inputs.shape[1:3])(inputs).reshape(len(images), -1)
        return super().forward(images)
