"""Random, augmented crops of labelled images of any sizes."""

import math

import torch
from torch import Tensor

from orbitpool.data.augmentation import Augmenter
from orbitpool.targets.base import DenseTarget
from orbitpool.transforms.warps import reflected, resample

MAX_CENTRES = 20_000  # Candidate crop centres kept for each stratum of each image.


def _window(array: Tensor, y: int, x: int, reach: int, *, ends_in_vector: bool = False) -> Tensor:
    """The square around (y, x) of the last two axes, with the array and its directions reflected at the edges."""
    for axis, centre in (-2, y), (-1, x):
        length = array.shape[axis]
        if reach <= centre <= length - reach:
            array = array.narrow(axis, centre - reach, 2 * reach)
        else:
            places = torch.arange(centre - reach, centre + reach, device=array.device)
            folded = reflected(places, length)
            array = array[..., folded, :] if axis == -2 else array.gather(-1, folded.expand(*array.shape[:-1], -1))
            if ends_in_vector:
                signs = 1 - 2 * (places // length % 2)
                array[-3 - axis] *= signs[:, None] if axis == -2 else signs
    return array


def _turned_like(where: Tensor, vectors: Tensor) -> Tensor:
    """(batch, 2, size, size) directions as they lie in crops that were read from `where`, at the same length."""
    down, right = torch.gradient(where.permute(0, 3, 1, 2), dim=(2, 3))
    turned = torch.stack([(right * vectors).sum(1), (down * vectors).sum(1)], dim=1)
    return turned * (vectors.square().sum(1, keepdim=True) / (turned.square().sum(1, keepdim=True) + 1e-9)).sqrt()


class Crops:
    """Draws training crops. Images are standardised (channel, height, width); labels are the target's encoding."""

    def __init__(self, images: list[Tensor], labels: list[Tensor], target: DenseTarget) -> None:
        self.images, self.labels, self.target = images, labels, target
        self.centres: list[Tensor] = []
        sizes = []
        for label in labels:
            for stratum in target.strata(label.cpu()):
                found = stratum.flatten().nonzero()[:, 0]
                sizes.append(len(found))
                self.centres.append(found[torch.randperm(len(found))[:MAX_CENTRES]])
        counts = torch.tensor(sizes, dtype=torch.float32).view(len(images), -1)
        self.strata = counts.shape[1]
        counts /= counts.sum(1, keepdim=True).clamp(min=1).sqrt()  # One large image must not dominate the others.
        even = counts / counts.sum(0).clamp(min=1e-9)
        self.natural, self.even = (counts / counts.sum()).flatten(), (even / even.sum()).flatten()

    def draw(self, count: int, size: int, augment: Augmenter, *, balance: float) -> tuple[Tensor, Tensor]:
        """Draw (count, channel, size, size) crops, and their labels as the target's channels.

        Each crop holds a labelled pixel, so that a few scribbles are enough. For a share `balance` of the crops, that
        pixel's stratum is chosen uniformly, so that a rare stratum is seen in most batches.
        """
        where = augment.sources(augment.draw(count), size)
        reach = math.ceil(float(where.abs().max())) + 1
        sources = torch.multinomial(self.natural.lerp(self.even, balance), count, replacement=True).tolist()
        offsets = torch.randint(-(size // 3), size // 3 + 1, (count, 2)).tolist()
        images, labels = [], []
        for source, (down, right), pick in zip(sources, offsets, torch.rand(count).tolist(), strict=True):
            label, centres = self.labels[source // self.strata], self.centres[source]
            y, x = divmod(int(centres[int(pick * len(centres))]), label.shape[-1])
            images.append(_window(self.images[source // self.strata], y + down, x + right, reach))
            labels.append(_window(label, y + down, x + right, reach, ends_in_vector=self.target.ends_in_vector))
        targets = self.target.as_channels(torch.stack(labels).to(where.device))
        both = resample(torch.cat([torch.stack(images).to(where), targets], dim=1), where / reach, "reflect")
        pixels, targets = both.split([len(images[0]), targets.shape[1]], dim=1)
        if self.target.ends_in_vector:
            targets[:, -2:] = _turned_like(where, targets[:, -2:])
        return augment.relight(pixels), targets
