"""Random, augmented crops of labelled images of any sizes."""

import math

import torch
from torch import Tensor

from orbitpool.training.augment import Augmenter
from orbitpool.transforms.warps import resample

UNLABELLED = 255
CENTRES = 20_000  # Candidate crop centres kept for each class of each image.


def _reflected(centre: int, reach: int, length: int, device: torch.device) -> Tensor:
    folded = torch.arange(centre - reach, centre + reach, device=device) % (2 * length)
    return torch.minimum(folded, 2 * length - 1 - folded)


class Crops:
    """Each crop surrounds a labelled pixel: of a class chosen evenly for a share `balance`, else any.

    So a rare class, or a few strokes, appear in every batch.
    """

    def __init__(
        self, images: list[Tensor], labels: list[Tensor], classes: int, augment: Augmenter, *, balance: float, weight: float
    ) -> None:
        """Images are standardised (channel, height, width); labels are uint8 (height, width)."""
        self.images, self.labels, self.classes, self.augment = images, labels, classes, augment
        self.centres: list[Tensor] = []
        counts = torch.zeros(len(images), classes)
        for index, label in enumerate(labels):
            for value in range(classes):
                found = (label.cpu().flatten() == value).nonzero()[:, 0]
                counts[index, value] = len(found)
                self.centres.append(found[torch.randint(max(1, len(found)), (min(len(found), CENTRES),))])
        counts *= counts.sum(1, keepdim=True).clamp(min=1) ** (weight - 1)  # Large images count less than in full.
        even = counts / counts.sum(0).clamp(min=1e-9)
        self.chances = ((1 - balance) * counts / counts.sum() + balance * even / even.sum()).flatten()

    def draw(self, count: int, size: int) -> tuple[Tensor, Tensor]:
        """(count, channel, size, size) images, and (count, class, size, size) targets: zero where unlabelled."""
        device = self.images[0].device
        drawn = torch.randint(len(self.augment.poses), (count,))
        where = self.augment.sources(drawn, size, self.images[0])
        reach = math.ceil(float(where.abs().max())) + 1
        images, labels = [], []
        offsets = torch.randint(-(size // 3), size // 3 + 1, (count, 2)).tolist()
        for source, (down, right) in zip(torch.multinomial(self.chances, count, True).tolist(), offsets, strict=True):
            image, label, centres = self.images[source // self.classes], self.labels[source // self.classes], self.centres[source]
            y, x = divmod(int(centres[int(torch.randint(len(centres), ()))]), label.shape[1])
            rows = _reflected(y + down, reach, label.shape[0], device)
            columns = _reflected(x + right, reach, label.shape[1], device)
            images.append(image.index_select(1, rows).gather(2, columns.expand(len(image), 2 * reach, -1)))
            labels.append(label.index_select(0, rows).gather(1, columns.expand(2 * reach, -1)))
        targets = torch.stack(labels)[:, None] == torch.arange(self.classes, device=device, dtype=torch.uint8)[:, None, None]
        both = resample(torch.cat([torch.stack(images).float(), targets], dim=1), where / reach, "reflect")
        pixels, targets = both.split([len(images[0]), self.classes], dim=1)
        return self.augment.relight(pixels), targets
