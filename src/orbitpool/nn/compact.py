"""A small trunk that trains from scratch in seconds on a CPU."""

from torch import nn

FEATURES = 512


def compact_trunk(channels: int, size: int, width: int = 32) -> nn.Sequential:
    """Blocks that halve the image down to about 4 × 4, then one wide layer.

    Pooling comes before the normalisation so that each halving is one fused kernel. The map is flattened,
    not averaged: once the maximum has found a pose, position is informative.
    """
    layers: list[nn.Module] = [
        nn.Conv2d(channels, width, 5, padding=2),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.BatchNorm2d(width),
    ]
    halvings = max(0, (size // 4).bit_length() - 2)
    widths = {0: [], 1: [2], 2: [2, 4]}.get(halvings) or [1.5, 3, *[4] * (halvings - 2)][:halvings]
    inputs, size = width, size // 2
    for outputs in (int(factor * width) for factor in widths):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.BatchNorm2d(outputs)]
        inputs, size = outputs, size // 2
        if size < 16:
            layers += [nn.Conv2d(outputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(inputs * size * size, FEATURES), nn.ReLU())
