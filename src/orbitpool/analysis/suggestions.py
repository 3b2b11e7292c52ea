"""Which images to label next: those that are in doubt or new, and unlike each other."""

import warnings
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from orbitpool.analysis.cached_features import CachedFeatures, cached_features
from orbitpool.analysis.covering import cover, directions
from orbitpool.backbones.untrained import untrained_features
from orbitpool.data.duplicates import fingerprint
from orbitpool.errors import InputError
from orbitpool.estimators.image_predictor import ImagePredictor
from orbitpool.io.images.sources import ImageInput, Images
from orbitpool.runtime.progress import progress
from orbitpool.runtime.torch_state import torch_defaults

MOST_SUGGESTIONS = 2000
PIECE = 512  # The cache is written after this many images.
FIRST_BATCH_FROM = 3000  # A first batch is chosen from a random sample of this many images.
CANDIDATES = 4  # For each suggestion there are this many doubtful candidates, and as many novel ones.
NOVEL_WEIGHT = 0.6  # How much the novel candidates count beside the doubtful ones.


def _distinct(images: Images, order: Iterable[int], known: Iterable[int], failed: dict[int, str]) -> Iterator[int]:
    """These indices, less unreadable images and exact copies of an earlier one or of one with a `known` fingerprint."""
    known = set(known)
    for index in order:
        try:
            number = fingerprint(images[index])
        except InputError as error:
            failed[index] = str(error)
            continue
        if number not in known:
            known.add(number)
            yield index


def _first_batch(images: Images, count: int, failed: dict[int, str], device: str) -> list[int]:
    order = np.random.default_rng(0).permutation(len(images)).tolist()
    sample = sorted(islice(_distinct(images, order, (), failed), max(FIRST_BATCH_FROM, 2 * count)))
    if len(sample) <= count:
        return sample
    points = directions(untrained_features(images.part(sample), device))
    return [sample[pick] for pick in cover(points, torch.ones(len(sample)), count)]


def _leads_and_novelty(features: CachedFeatures, failed: dict[int, str]) -> tuple[np.ndarray, Tensor, Tensor]:
    """The readable images' indices, how far each one's rough answer leads, and its novelty."""
    model, count = features.model, len(features.images)
    readable, leads, novelties = list[int](), list[Tensor](), list[Tensor]()
    with progress("Looking through the images", count) as advance, model.predicting() as device:
        for start in range(0, count, PIECE):
            indices, appearance, rough = features.of(piece := range(count)[start : start + PIECE], failed)
            outputs, novelty = model.network_.assess_roughly(rough.to(device), appearance.to(device))
            readable += indices
            leads.append(model.target_.lead(outputs, outputs).cpu())
            novelties.append(torch.zeros(len(indices)) if novelty is None else novelty.cpu())
            advance(len(piece))
    return np.array(readable, int), torch.cat(leads), torch.cat(novelties)


def _next_batch(model: ImagePredictor, images: Images, count: int, failed: dict[int, str]) -> list[int]:
    with model.working(), cached_features(model, images) as features:
        readable, leads, novelty = _leads_and_novelty(features, failed)
        shuffled = torch.from_numpy(np.random.default_rng(0).permutation(len(readable)))
        # All unfamiliar images rank alike. Otherwise a heap of blank frames would hide a new class.
        rankings = {1: leads, NOVEL_WEIGHT: -novelty.clamp(max=1)} if model.fitted_.novelty else {1: leads}
        weights = dict[int, float]()
        for weight, values in rankings.items():
            order = readable[shuffled[values[shuffled].argsort(stable=True)].numpy()].tolist()
            candidates = islice(_distinct(images, order, model.fitted_.seen, failed), CANDIDATES * count)
            for rank, index in enumerate(candidates):
                weights[index] = weights.get(index, 0) + weight * (1 - rank / (CANDIDATES * count))
        if not (chosen := list(_distinct(images, weights, (), failed))):
            return []
        indices, _, rough = features.of(chosen, failed)
    reference = model.memory_.examples("labelled").rough_features() if model.memory_ else None
    picks = cover(directions(rough, reference), torch.tensor([weights[index] for index in indices]), count)
    return [indices[pick] for pick in picks]


def suggest(
    model: ImagePredictor | None,
    X: ImageInput,
    n: int = 50,
    *,
    failed: dict[int, str] | None = None,
    device: str = "auto",
) -> np.ndarray:
    """The positions in `X` of the `n` images that are most worth labelling, the best first.

    With a model, they are images that it is unsure of or hasn't seen the like of, and never its training images. Their
    features are cached, so after an `update` the next call takes seconds. Without one, they are a varied first batch,
    chosen on `device`. Exact copies count once, so there may be fewer than `n`.

    An unreadable image is left out with a warning or, given `failed`, noted there under its position.
    """
    if not 1 <= n <= MOST_SUGGESTIONS:
        raise InputError(f"The number of suggestions must be from 1 to {MOST_SUGGESTIONS:,}, not {n}.")
    if not (model is None or isinstance(model, ImagePredictor)):
        raise InputError("Suggestions need a model that answers for whole images, or none.")
    reasons = {} if failed is None else failed
    with torch_defaults(), torch.no_grad():
        if model is None:
            chosen = _first_batch(X if isinstance(X, Images) else Images(X, keep=True), n, reasons, device)
        else:
            chosen = _next_batch(model, model.as_images(X), n, reasons)
    for reason in reasons.values() if failed is None else ():
        warnings.warn(f"Left out: {reason}", stacklevel=2)
    return np.array(chosen, int)
