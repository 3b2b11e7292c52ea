"""Notice when Φ erases what tells two classes apart, as a half turn does to 6 and 9."""

import torch
from torch import Tensor

from orbitpool.transforms import Member, TransformSet
from orbitpool.transforms.framing import rescale

SAMPLE, SIDE = 1500, 16


def _confusions(thumbnails: Tensor, labels: Tensor, bundle: Tensor, members: list[Member]) -> Tensor:
    """(class, class): how often an image's nearest neighbour, under any of the members, has which class."""
    flat, classes = thumbnails.flatten(1), int(labels.max()) + 1
    distances = torch.full((len(flat), len(flat)), torch.inf)
    for member in members:
        distances = distances.minimum(torch.cdist(flat, TransformSet([member])(thumbnails)[0].flatten(1)))
    # An image's own duplicates are no evidence, unless they carry another label.
    distances[(bundle[:, None] == bundle) & (labels[:, None] == labels)] = torch.inf
    counts = (labels * classes + labels[distances.argmin(1)]).bincount(minlength=classes**2).view(classes, classes)
    return counts.float()


def erased_pair(
    images: Tensor, labels: Tensor, bundle: Tensor, transforms: TransformSet
) -> tuple[int, int, str] | None:
    """Two classes that are clearly easier to tell apart upright than under Φ, and the part of Φ to blame."""
    rows = torch.linspace(0, len(images) - 1, min(len(images), SAMPLE)).long()
    thumbnails = rescale(images[rows].float(), SIDE, SIDE / images.shape[-1], "reflect")
    labels, bundle = labels[rows], bundle[rows]
    sizes = labels.bincount()[:, None] + labels.bincount()
    turns = [member for member in transforms if member.exact]
    upright = _confusions(thumbnails, labels, bundle, [Member()])
    known = upright.diagonal() > 0.7 * upright.sum(1)  # Raw pixels say nothing about textures.
    upright = (upright + upright.T).fill_diagonal_(0)
    suspects = {"rotations": [m for m in turns if not m.turn.mirror], "flips": turns}
    for part, members in suspects.items():
        turned = _confusions(thumbnails, labels, bundle, [Member(), *members])
        turned = (turned + turned.T).fill_diagonal_(0)
        extra = turned - upright
        clear = (turned > 4 * upright) & (extra > 3 * (turned + upright).sqrt()) & (extra > 0.04 * sizes)
        if (clear := clear & known & known[:, None]).any():
            return *divmod(int((extra * clear).argmax()), len(sizes)), part
    return None
