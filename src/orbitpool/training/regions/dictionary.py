"""Learn a patch dictionary as Coates does: random patches, ZCA whitening, k-means."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from orbitpool.errors import InputError
from orbitpool.nn.patches.encoder import PatchEncoder, normalise
from orbitpool.runtime.progress import progress
from orbitpool.transforms.members import Turn

MAX_PATCHES, KMEANS_ITERATIONS = 400_000, 50  # The limits of k-means.
ZCA_EPSILON = 0.1  # Added to the covariance's eigenvalues before whitening.
# Patches to sample for each code or each image. On sets of tens to hundreds of images, more gained nothing.
PATCHES_PER_CODE, PATCHES_PER_IMAGE = 150, 20


def sample_patches(batches: Iterable[Tensor], images: int, side: int, codes: int) -> Tensor:
    """Up to about 400,000 normalised patches, the same number from each image."""
    found = []
    wanted = math.ceil(min(MAX_PATCHES, max(PATCHES_PER_CODE * max(codes, 200), PATCHES_PER_IMAGE * images)) / images)
    for batch in batches:
        windows = batch.unfold(2, side, 1).unfold(3, side, 1).permute(0, 2, 3, 4, 5, 1)
        count, rows, columns = windows.shape[:3]
        every = torch.arange(rows * columns).expand(count, -1)
        at = every if wanted >= rows * columns else torch.randint(rows * columns, (count, wanted))
        found.append(
            normalise(windows[torch.arange(count)[:, None], at // columns, at % columns].flatten(0, 1).flatten(1))
        )
    return torch.cat(found)


def inverse_root(covariance: Tensor, epsilon: float | Tensor) -> Tensor:
    """The ZCA whitening matrix: the inverse square root of `covariance`, with `epsilon` added to its eigenvalues."""
    values, vectors = torch.linalg.eigh(covariance)
    return vectors * (values.clamp(min=0) + epsilon).rsqrt()[..., None, :] @ vectors.mT


def learn_dictionary(encoder: PatchEncoder, patches: Tensor, group: Sequence[Turn]) -> None:
    """Fill the encoder's buffers. The whitening and the centroids come out closed under the turns in `group`."""
    from orbitpool.kernels.nearest import Nearest

    codes, size = encoder.centroids.shape
    if codes > len(patches):
        raise InputError(
            f"{codes:,} codes can't be learned from {len(patches):,} patches. Use fewer codes or more images."
        )
    numbers = torch.arange(size).view(encoder.side, encoder.side, -1).permute(2, 0, 1)
    orders = torch.stack([turn(numbers).permute(1, 2, 0).flatten() for turn in group])
    mean = patches.sum(0, dtype=torch.float64)[orders].mean(0) / len(patches)
    covariance = sum((part.double() - mean).T @ (part.double() - mean) for part in patches.split(20_000))
    covariance = torch.stack([covariance[order][:, order] for order in orders]).mean(0) / max(1, len(patches) - 1)  # type: ignore[index]
    whitening = inverse_root(covariance, ZCA_EPSILON)
    for part in patches.split(20_000):
        part.copy_((part - mean.float()) @ whitening.float())
    nearest, bases, assignments = Nearest(patches), 0.1 * torch.randn(codes // len(group), size), None
    with progress("Learning the dictionary", KMEANS_ITERATIONS) as advance:
        for _ in range(KMEANS_ITERATIONS):
            previous, assignments = assignments, nearest(bases[:, orders].transpose(0, 1).flatten(0, 1))
            if previous is not None and assignments.equal(previous):
                break
            sums = torch.zeros(codes, size).index_add_(0, assignments, patches).view(len(group), -1, size)
            # A patch that is nearest to a turned centroid counts, turned back, for the base one.
            sums = torch.stack([part[:, order.argsort()] for part, order in zip(sums, orders, strict=True)]).sum(0)
            counts = assignments.bincount(minlength=codes).view(len(group), -1, 1).sum(0)
            bases = (sums / counts).where(counts > 0, patches[torch.randint(len(patches), (len(bases),))])
            advance(1)
    centroids = bases[:, orders].transpose(0, 1).flatten(0, 1)
    encoder.load_state_dict({"mean": mean, "whitening": whitening, "centroids": centroids})
