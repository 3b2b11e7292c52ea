"""Small trunks that train from scratch on a CPU."""

from torch import nn

FEATURES = 512


def _halving(inputs: int, outputs: int, size: int = 3) -> list[nn.Module]:
    """Pooling comes before the normalisation, so that the three layers before it are one fused kernel."""
    return [nn.Conv2d(inputs, outputs, size, padding=size // 2), nn.ReLU(), nn.MaxPool2d(2), nn.BatchNorm2d(outputs)]


def _plain(inputs: int, outputs: int, padding: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, padding=padding, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]


def compact_trunk(channels: int, size: int, width: int = 32) -> nn.Sequential:
    """Blocks that halve the image down to about 4 × 4, then one wide layer.

    The map is flattened, not averaged: once the maximum has found a pose, position is informative.
    """
    layers, halvings = _halving(channels, width, 5), max(0, (size // 4).bit_length() - 2)
    widths = {0: [], 1: [2], 2: [2, 4]}.get(halvings) or [1.5, 3, *[4] * (halvings - 2)][:halvings]
    inputs, size = width, size // 2
    for outputs in (int(factor * width) for factor in widths):
        layers += _halving(inputs, outputs)
        inputs, size = outputs, size // 2
        if size < 16:
            layers += _plain(outputs, outputs)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(inputs * size * size, FEATURES), nn.ReLU())


def deep_trunk(channels: int, size: int, width: int = 48) -> nn.Sequential:
    """For long training: more convolutions and an average in place of the wide layer, which overfits less."""
    layers, inputs, size = _halving(channels, width, 5), width, size // 2
    while True:
        if size <= 20:
            layers += _plain(inputs, inputs)
        if size < 12:
            break
        layers += _halving(inputs, 2 * width)
        inputs, size = 2 * width, size // 2
    padding = int(size < 8)
    layers += _plain(inputs, 3 * width, padding) + _plain(3 * width, 4 * width, padding)
    layers += [nn.AvgPool2d(size - 4 * (1 - padding)), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(4 * width, FEATURES), nn.ReLU())
