"""Train a dense network: the trunk on one random copy of each crop, then the head on the maximum over Φ."""

import math
from typing import Annotated, cast

import torch
from pydantic import BaseModel, Field
from torch import Tensor, nn

from orbitpool.data.augmentation import Augmenter, Jitter
from orbitpool.nn import DenseTIPool
from orbitpool.nn.models import DenseNetwork
from orbitpool.nn.trunks.unet import UNet
from orbitpool.runtime.devices import fast_precision
from orbitpool.runtime.processes import processes
from orbitpool.runtime.run import Run
from orbitpool.targets.base import DenseTarget
from orbitpool.training.dense.crops import Crops
from orbitpool.training.effort import Effort
from orbitpool.training.loop import Stage, train
from orbitpool.training.optimisers import adam, muon_and_adam
from orbitpool.transforms import Member, TransformSet

BATCH_SIZE, CROP_SIDE = 16, 96  # The most crops in a batch, and their largest side in pixels.
LEARNING_RATE, WEIGHT_DECAY = 0.02, 0.1
JITTER = Jitter(zoom=0.3, stretch=0.1, elastic=0.035, light=0.35, focus=0.5)
STEPS = {"quick": 800, "standard": 4500, "thorough": 13_000}
FULL_PIXELS = 4e6  # Data sets with fewer pixels get fewer steps, in proportion to the square root of their size.
HEAD_PIXELS = 2**22  # The head is fitted on crops of at most about this many pixels in all.


class UNetSpec(BaseModel, frozen=True):
    """The sizes needed to build a U-Net again."""

    widths: list[Annotated[int, Field(gt=0, le=512)]] = Field(min_length=1, max_length=6)
    features: int = Field(gt=0, le=256)

    @classmethod
    def sized(cls, effort: Effort, outputs: int) -> "UNetSpec":
        widths = [48, 64, 96, 128] if effort == "thorough" else [32, 48, 64, 96]
        return cls(widths=widths, features=max(8, 2 * outputs))

    def build(self, channels: int, outputs: int, transforms: TransformSet) -> DenseNetwork:
        trunk = UNet(channels, self.widths, self.features)
        pool = DenseTIPool(trunk, transforms, stride=trunk.stride, halo=trunk.halo)
        return DenseNetwork(pool, nn.Conv2d(self.features, outputs, 1))


def train_dense(
    network: DenseNetwork, images: list[Tensor], labels: list[Tensor], target: DenseTarget, effort: Effort, run: Run
) -> list[float]:
    """Train the network in place, and return the trunk's loss curve."""
    pool, head, device = network.pool, cast(nn.Conv2d, network.head), run.device
    transforms = pool.transforms
    crop = min(CROP_SIDE, max(32, math.ceil(max(max(label.shape) for label in labels) / pool.stride) * pool.stride))
    area = sum(label.numel() for label in labels)
    batch = min(BATCH_SIZE, max(4, processes(), 2 * area // crop**2))  # More would show the same pixels again.
    crops = Crops(images, labels, target)
    strong, mild = (Augmenter(transforms, JITTER.scaled(factor), "reflect", device) for factor in (1, 0.3))
    # The crops already come turned and scaled; what remains of a member is its custom functions.
    singles = [
        DenseTIPool(pool.trunk, TransformSet([Member(steps=steps)]), stride=pool.stride)
        for steps in dict.fromkeys(strong.customs)
    ]

    def single_copy(pixels: Tensor, targets: Tensor) -> Tensor:
        with fast_precision(device):
            outputs = head(singles[int(torch.randint(len(singles), ()))](pixels))
        return target.loss(outputs, targets)

    steps = int(STEPS[effort] * min(max((area / FULL_PIXELS) ** 0.5, 0.15), 1))
    stage = Stage(steps, lambda _: crops.draw(batch, crop, strong, balance=0.3), single_copy)
    curve = train(
        network, [stage], muon_and_adam(pool.trunk, head, learning_rate=LEARNING_RATE, weight_decay=WEIGHT_DECAY), run
    )

    # The maximum raises every feature, so the head is fitted again, on features that are pooled once.
    rounds = max(2, min(steps // 5 // len(transforms), HEAD_PIXELS // (batch * crop * crop)))
    with torch.no_grad():
        drawn = [crops.draw(batch, crop, mild, balance=0.1) for _ in range(rounds)]
        with fast_precision(device):
            features = torch.cat([pool(pixels)[..., ::2, ::2].float() for pixels, _ in drawn])
            mean_increase = features[:batch].mean((0, 2, 3)) - singles[0](drawn[0][0]).float().mean((0, 2, 3))
        targets = torch.cat([targets[..., ::2, ::2] for _, targets in drawn])
        cast(Tensor, head.bias).sub_(head.weight.flatten(1) @ mean_increase)

    def draw(_: int) -> tuple[Tensor, Tensor]:
        rows = torch.randint(len(features), (2 * batch,), device=device)
        return features[rows], targets[rows]

    stage = Stage(min(400, steps), draw, lambda pooled, targets: target.loss(head(pooled), targets))
    train(head, [stage], adam((head.parameters(), 0.01), weight_decay=0), run, "Fitting the head")
    return curve
