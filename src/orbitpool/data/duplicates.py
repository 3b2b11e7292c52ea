"""Find images that are copies of each other, though compressed, resized, brightened, mirrored or turned.

An image's nearest neighbours are its copies if they are close, and also much closer than the neighbours that
follow, seen from both images of a pair. That keeps apart images that merely look alike, such as photographs of one
machine part.
The constants were sized on plankton, satellite tiles, radio galaxies, textures and digits.
"""

import hashlib
from collections.abc import Iterator

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from orbitpool.data.ring_spectra import HARMONICS, RINGS, aligned_distances, crop_side, ring_spectra, thumbnails

NEIGHBOURS = 40  # How many nearest neighbours of each image are examined.
# The largest distance between copies: a correlation of 0.75. Unrelated images are up to 1.4 apart.
MAX_COPY_DISTANCE = 0.7
# A gap is a neighbour this many times as far away as the one before it. The smaller ratio picks candidates, and the
# larger one confirms them.
GAP_RATIO, CANDIDATE_GAP_RATIO = 1.5, 1.2
ROUNDING_DISTANCE = 0.01  # Distances under this count as equal: rounding the pixels to 8 bits can cause them.
MAX_CLASS_SHARE = 1 / 3  # If a larger share of a class looks alike, that is the class's appearance and not copying.
MAX_IN_SMALL_CLASS = 4  # In a small class this many images may be copies, as long as they are at most half of it.
BATCH_SIZE = 128  # The spectra of this many images are computed at once.
MIN_CROP_SIDE = 16  # A smaller piece of an image is too little to recognise it by.
LEAF_SIZE, TREES = 1024, 4  # The neighbour search's most images in a leaf, and its number of random projection trees.


def fingerprint(image: np.ndarray) -> int:
    """A hash of a (height, width, channel) image that is the same under every quarter turn and flip."""
    bits = image.view(f"u{image.itemsize}") if image.itemsize <= 8 else image
    profiles = []
    for axis in 0, 1:
        sums = bits.sum(axis, dtype=np.uint64)
        profiles.append(min(sums.tobytes(), sums[::-1].tobytes()))
    return int.from_bytes(hashlib.blake2b(b"".join(sorted(profiles)), digest_size=7).digest())


def _leaves(points: Tensor, rows: Tensor, random: np.random.Generator) -> Iterator[Tensor]:
    """The leaves of a random projection tree: the rows are halved along random directions until they are few."""
    if len(rows) <= LEAF_SIZE:
        yield rows
        return
    direction = torch.from_numpy(random.standard_normal(points.shape[1], np.float32))
    for half in rows[(points[rows] @ direction).argsort()].chunk(2):
        yield from _leaves(points, half, random)


def _nearest(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The distances and indices, (point, count), of each point's nearest neighbours.

    The search is approximate if the points don't fit in one leaf.
    """
    distances = torch.full((len(points), count), torch.inf)
    indices, random = torch.full((len(points), count), -1), np.random.default_rng(0)
    for _ in range(1 if len(points) <= LEAF_SIZE else TREES):
        for rows in _leaves(points, torch.arange(len(points)), random):
            found = torch.cdist(points[rows], points[rows]).fill_diagonal_(torch.inf).topk(count, largest=False)
            merged, order = torch.cat([indices[rows], rows[found.indices]], dim=1).sort()
            lengths = torch.cat([distances[rows], found.values], dim=1).gather(1, order)
            lengths[:, 1:][merged[:, 1:] == merged[:, :-1]] = torch.inf  # Found by an earlier tree too.
            distances[rows], best = lengths.topk(count, largest=False)
            indices[rows] = merged.gather(1, best)
    return distances, indices


def _before_gap(distances: Tensor, gap: float, most: Tensor) -> Tensor:
    """For each row of sorted distances, the number of close neighbours before its last gap, kept below `most`."""
    distances, counts = distances.clamp(min=ROUNDING_DISTANCE), torch.arange(1, distances.shape[1])
    gaps = (
        (distances[:, 1:] > gap * distances[:, :-1])
        & (distances[:, :-1] < MAX_COPY_DISTANCE)
        & (counts < most[:, None])
    )
    return (gaps * counts).amax(1)


def _copies(view: np.ndarray, most: Tensor) -> Iterator[Tensor]:
    """Yield (2, pair) indices of images whose ring spectra show them to be copies. Each has fewer than `most`."""
    spectra = torch.view_as_complex(torch.from_numpy(view).float())
    spectra /= torch.linalg.vector_norm(spectra, dim=(1, 2), keepdim=True).clamp(min=0.5)  # Undo float16's error.
    distances, neighbours = _nearest(spectra.abs().flatten(1), min(NEIGHBOURS, len(view) - 1))
    # Magnitudes don't depend on the angle. Only where they show a gap is every angle tried, to confirm it.
    candidates = _before_gap(distances, CANDIDATE_GAP_RATIO, most)
    for rows in candidates.nonzero()[:, 0].split(256):
        aligned, order = aligned_distances(spectra[rows, None], spectra[neighbours[rows]]).sort()
        confirmed = _before_gap(aligned, GAP_RATIO, candidates[rows] + 1)
        row, place = (torch.arange(order.shape[1]) < confirmed[:, None]).nonzero().T
        yield torch.stack([rows[row], neighbours[rows[row], order[row, place]]])


def _comparable_views(spectra: np.ndarray, sizes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield (rows, one spectrum of each) for every search that can find copies among images of these sizes.

    `spectra` is (image, thumbnail, ...), in the order of `thumbnails`.
    """
    everything = np.arange(len(spectra))
    yield everything, spectra[:, 0]
    if (sizes[:, 0] != sizes[:, 1]).any():
        yield everything, spectra[:, 1]
    if len(np.unique(sizes.min(1))) > 1:  # Some may be copies on a larger canvas.
        crops = np.array([crop_side(*size) for size in sizes.tolist()])
        for side in np.unique([crops, crops // 2]):
            rows = np.flatnonzero((crops == side) | (crops == 2 * side))
            if len(rows) >= 3 and side >= MIN_CROP_SIDE:
                yield rows, spectra[rows, np.where(crops[rows] == side, 2, 3)]


def components(pairs: np.ndarray, count: int) -> np.ndarray:
    """The connected component of each of `count` nodes, given the graph's edges as (2, pair)."""
    return connected_components(coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (count, count)), directed=False)[1]


class DuplicateFinder:
    """Collects images one at a time, keeping about two kilobytes of each, and then groups those that are copies."""

    def __init__(self) -> None:
        self.fingerprints: list[int] = []
        self._numbers: dict[int, int] = {}  # The number of each distinct image, by its fingerprint.
        self._sizes: list[tuple[int, ...]] = []
        self._spectra = bytearray()  # One growing buffer: thousands of small arrays would fragment the heap.
        self._waiting: list[np.ndarray] = []

    def add(self, image: np.ndarray) -> None:
        self.fingerprints.append(key := fingerprint(image))
        if key not in self._numbers:
            self._numbers[key] = len(self._numbers)
            self._sizes.append(image.shape[:2])
            self._waiting.append(thumbnails(image))
            if len(self._waiting) == BATCH_SIZE:
                self._transform_waiting()

    def _transform_waiting(self) -> None:
        if self._waiting:
            self._spectra += ring_spectra(np.array(self._waiting)).tobytes()
            self._waiting.clear()

    def originals(self, labels: np.ndarray) -> np.ndarray:
        """A group number for each image, which it shares with its copies. `labels` are the images' class numbers."""
        exact = np.array([self._numbers[key] for key in self.fingerprints])
        first = np.unique(exact, return_index=True)[1]
        if len(first) < 3:
            return exact
        self._transform_waiting()
        spectra = np.frombuffer(self._spectra, np.float16).reshape(len(first), -1, RINGS, HARMONICS, 2)
        class_sizes = np.bincount(labels[first])[labels[first]]
        most = np.maximum(MAX_CLASS_SHARE * class_sizes, np.minimum(class_sizes / 2, MAX_IN_SMALL_CLASS))
        pairs = [
            torch.from_numpy(rows)[pair]
            for rows, view in _comparable_views(spectra, np.array(self._sizes))
            for pair in _copies(view, torch.from_numpy(most[rows]).floor())
        ]
        links = torch.cat(pairs, dim=1).numpy()
        mutual = np.isin(links[0] * len(first) + links[1], links[1] * len(first) + links[0])
        near = components(links[:, mutual], len(first))
        # Links between look-alikes can chain through much of a class, which would leave little to hold out.
        _, share, sizes = np.unique(near * len(labels) + labels[first], return_inverse=True, return_counts=True)
        chained = np.isin(near, near[sizes[share] > np.maximum(most, 1)])
        return np.where(chained, len(first) + np.arange(len(first)), near)[exact]
