"""The network of the TI-pooling paper's Table 1."""

from typing import Literal

from torch import Tensor, nn

from orbitpool.errors import check_choice
from orbitpool.nn.ti_pool import TIPool
from orbitpool.transforms import TransformSet, rotations

Pooling = Literal["features", "outputs", "augment"]
SIZE, FEATURES = 32, 5120


def paper_trunk(channels: int = 1) -> nn.Sequential:
    """Table 1 up to the pooling: (batch, channels, 32, 32) → (batch, 5120)."""
    layers: list[nn.Module] = []
    for inputs, outputs in (channels, 40), (40, 80), (80, 160):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(160 * 4 * 4, FEATURES), nn.ReLU())


class PaperNet(nn.Module):
    """Table 1: (batch, channels, 32, 32) → logits. Pad 28-pixel digits to 32 first.

    Parameters
    ----------
    transforms
        The set Φ; 24 rotations by default.
    pooling
        `"features"` is TI-pooling. The paper's baselines are `"outputs"` (MIL: the maximum of the logits)
        and `"augment"` (train on one random copy of each image; average the logits in evaluation).
    dropout
        0.5 by default, and 0 for MIL, where the maximum would pick the noise.
    sample
        See `TIPool`.
    """

    def __init__(
        self,
        n_classes: int = 10,
        transforms: TransformSet | None = None,
        *,
        channels: int = 1,
        pooling: Pooling = "features",
        dropout: float | None = None,
        sample: int | None = None,
    ) -> None:
        super().__init__()
        check_choice("pooling", pooling, Pooling)
        transforms = rotations(24) if transforms is None else transforms
        dropout_probability = (0.0 if pooling == "outputs" else 0.5) if dropout is None else dropout
        trunk, head = (
            paper_trunk(channels),
            nn.Sequential(nn.Dropout(dropout_probability), nn.Linear(FEATURES, n_classes)),
        )
        if pooling != "features":
            trunk, head = nn.Sequential(trunk, head), nn.Sequential()
        self.pool = TIPool(trunk, transforms, reduce="augment" if pooling == "augment" else "max", sample=sample)
        self.head, self.channels = head, channels

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[1:] != (self.channels, SIZE, SIZE):
            raise ValueError(f"PaperNet takes (batch, {self.channels}, {SIZE}, {SIZE}), not {tuple(images.shape)}.")
        return self.head(self.pool(images))
