"""Random, augmented crops of labelled images of any sizes."""

import math

import torch
from torch import Tensor

from orbitpool.training.augment import Augmenter
from orbitpool.transforms.warps import reflected, resample

CENTRES = 20_000  # Candidate crop centres kept for each class of each image.


def _window(array: Tensor, y: int, x: int, reach: int) -> Tensor:
    """The square around (y, x) of the last two axes, with the array reflected beyond its edges."""
    for axis, centre in (-2, y), (-1, x):
        length = array.shape[axis]
        if reach <= centre <= length - reach:
            array = array.narrow(axis, centre - reach, 2 * reach)
        else:
            folded = reflected(torch.arange(centre - reach, centre + reach, device=array.device), length)
            array = array[..., folded, :] if axis == -2 else array.gather(-1, folded.expand(*array.shape[:-1], -1))
    return array


class Crops:
    """Images are standardised (channel, height, width); labels are (height, width) class numbers in bytes."""

    def __init__(self, images: list[Tensor], labels: list[Tensor], classes: int) -> None:
        self.images, self.labels, self.classes = images, labels, classes
        self.centres: list[Tensor] = []
        counts = torch.zeros(len(images), classes)
        for index, label in enumerate(labels):
            for value in range(classes):
                found = (label.cpu().flatten() == value).nonzero()[:, 0]
                counts[index, value] = len(found)
                self.centres.append(found[torch.randperm(len(found))[:CENTRES]])
        counts /= counts.sum(1, keepdim=True).clamp(min=1).sqrt()  # One large image must not drown the others.
        even = counts / counts.sum(0).clamp(min=1e-9)
        self.natural, self.even = (counts / counts.sum()).flatten(), (even / even.sum()).flatten()

    def draw(self, count: int, size: int, augment: Augmenter, *, balance: float) -> tuple[Tensor, Tensor]:
        """(count, channel, size, size) images, and (count, class, size, size) targets: zero where unlabelled.

        Each crop holds a labelled pixel, so that a few strokes are enough. For a share `balance` of the crops
        its class is chosen evenly, so that a rare class is seen in most batches.
        """
        where = augment.sources(augment.draw(count), size)
        reach = math.ceil(float(where.abs().max())) + 1
        sources = torch.multinomial(self.natural.lerp(self.even, balance), count, replacement=True).tolist()
        offsets = torch.randint(-(size // 3), size // 3 + 1, (count, 2)).tolist()
        images, labels = [], []
        for source, (down, right), pick in zip(sources, offsets, torch.rand(count).tolist(), strict=True):
            label, centres = self.labels[source // self.classes], self.centres[source]
            y, x = divmod(int(centres[int(pick * len(centres))]), label.shape[1])
            images.append(_window(self.images[source // self.classes], y + down, x + right, reach))
            labels.append(_window(label, y + down, x + right, reach))
        values = torch.arange(self.classes, device=where.device, dtype=torch.uint8)[:, None, None]
        targets = torch.stack(labels).to(where.device)[:, None] == values
        both = resample(torch.cat([torch.stack(images).to(where), targets], dim=1), where / reach, "reflect")
        pixels, targets = both.split([len(images[0]), self.classes], dim=1)
        return augment.relight(pixels), targets
