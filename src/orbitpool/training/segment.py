"""Train a segmenter: the trunk on one random copy of each crop, then the head on the maximum over Φ."""

import math
from typing import Annotated

import torch
import torch.distributed.nn as distributed
from pydantic import BaseModel, Field
from torch import Tensor

from orbitpool.nn import DenseTIPool
from orbitpool.nn.models import PooledSegmenter
from orbitpool.nn.unet import UNet
from orbitpool.training.augment import Augmenter, Jitter
from orbitpool.training.crops import Crops
from orbitpool.training.devices import fast_precision
from orbitpool.training.loop import Stage, adam, muon_and_adam, train
from orbitpool.training.recipes import Effort
from orbitpool.training.run import Run, processes
from orbitpool.transforms import Member, TransformSet

BATCH, CROP, RATE, DECAY = 16, 96, 0.02, 0.1
JITTER = Jitter(zoom=0.3, stretch=0.1, elastic=0.035, light=0.35, focus=0.5)
STEPS = {"quick": 800, "standard": 4500, "thorough": 13_000}
FULL_PIXELS = 4e6  # Smaller data sets get fewer steps, by the root of their size.
HEAD_PIXELS = 2**22


class UNetSpec(BaseModel, frozen=True):
    widths: list[Annotated[int, Field(gt=0, le=512)]] = Field(min_length=1, max_length=6)
    features: int = Field(gt=0, le=256)

    @classmethod
    def sized(cls, effort: Effort, classes: int) -> "UNetSpec":
        widths = [48, 64, 96, 128] if effort == "thorough" else [32, 48, 64, 96]
        return cls(widths=widths, features=max(8, 2 * classes))

    def build(self, channels: int, classes: int, transforms: TransformSet) -> PooledSegmenter:
        trunk = UNet(channels, self.widths, self.features)
        return PooledSegmenter(
            DenseTIPool(trunk, transforms, stride=trunk.stride, halo=trunk.halo), self.features, classes
        )


def pixel_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy plus soft Dice, which keeps a rare class from being ignored. Unlabelled pixels count in neither."""
    logs, labelled = logits.float().contiguous().log_softmax(1), targets.sum(1, keepdim=True)
    found = logs.exp()
    sums = torch.stack([part.sum((0, 2, 3)) for part in (logs * targets, found * targets, found * labelled, targets)])
    if processes() > 1:  # Dice is not a mean over crops, so the processes must pool their sums first.
        sums = distributed.all_reduce(sums)
    fit, overlap, predicted, true = sums
    return -fit.sum() / true.sum().clamp(min=1) + 1 - ((2 * overlap + 1) / (predicted + true + 1)).mean()


def train_segmenter(
    network: PooledSegmenter, images: list[Tensor], labels: list[Tensor], effort: Effort, run: Run
) -> list[float]:
    pool, head, device = network.pool, network.head, run.device
    classes, transforms = head.out_channels, pool.transforms
    crop = min(CROP, max(32, math.ceil(max(max(label.shape) for label in labels) / pool.stride) * pool.stride))
    area = sum(label.numel() for label in labels)
    batch = min(BATCH, max(4, processes(), 2 * area // crop**2))  # More would show the same pixels again.
    crops = Crops(images, labels, classes)
    strong, mild = (Augmenter(transforms, JITTER.scaled(factor), "reflect", device) for factor in (1, 0.3))
    # The crops already come turned and scaled; what remains of a member is its custom functions.
    singles = [
        DenseTIPool(pool.trunk, TransformSet([Member(steps=steps)]), stride=pool.stride)
        for steps in dict.fromkeys(strong.customs)
    ]

    def single_copy(pixels: Tensor, targets: Tensor) -> Tensor:
        with fast_precision(device):
            logits = head(singles[int(torch.randint(len(singles), ()))](pixels))
        return pixel_loss(logits, targets)

    steps = int(STEPS[effort] * min(max((area / FULL_PIXELS) ** 0.5, 0.15), 1))
    stage = Stage(steps, lambda _: crops.draw(batch, crop, strong, balance=0.3), single_copy)
    curve = train(network, [stage], muon_and_adam(pool.trunk, head, rate=RATE, decay=DECAY), run)

    # The maximum raises every feature, so the head is fitted again, on features that are pooled once.
    rounds = max(2, min(steps // 5 // len(transforms), HEAD_PIXELS // (batch * crop * crop)))
    with torch.no_grad():
        drawn = [crops.draw(batch, crop, mild, balance=0.1) for _ in range(rounds)]
        with fast_precision(device):
            features = torch.cat([pool(pixels)[..., ::2, ::2].float() for pixels, _ in drawn])
            rise = features[:batch].mean((0, 2, 3)) - singles[0](drawn[0][0]).float().mean((0, 2, 3))
        targets = torch.cat([targets[..., ::2, ::2] for _, targets in drawn])
        head.bias -= head.weight.flatten(1) @ rise

    def draw(_: int) -> tuple[Tensor, Tensor]:
        rows = torch.randint(len(features), (2 * batch,), device=device)
        return features[rows], targets[rows]

    stage = Stage(min(400, steps), draw, lambda pooled, targets: pixel_loss(head(pooled), targets))
    train(head, [stage], adam((head.parameters(), 0.01), decay=0), run, "Fitting the head")
    return curve
