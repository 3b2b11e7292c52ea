"""Novelty and a memory for a network whose head was not fitted on stored features, such as one of patch codes."""

import numpy as np
import torch
from torch import Tensor

from orbitpool.data.preprocessing import Framing, raw_batches
from orbitpool.data.splits import Split, balanced_sample
from orbitpool.nn.models import PooledNetwork
from orbitpool.nn.novelty import appearance_of
from orbitpool.runtime.progress import progress
from orbitpool.training.labelled import LabelledImages
from orbitpool.training.memory import Examples, HeldOut, Memory
from orbitpool.training.novelty import calibrated, fit_outliers, standardise

TRAINING_IMAGES = 600  # Their features are computed once more for this, so they are few.


@torch.no_grad()
def remember(
    network: PooledNetwork, framing: Framing, data: LabelledImages, split: Split, outputs: np.ndarray
) -> Memory:
    """Give the network its `novelty`. `outputs` are those for the validation images, from before it learned them."""
    strata, device = torch.from_numpy(data.strata), network.head.weight.device
    training = balanced_sample(split.training, strata, TRAINING_IMAGES)
    rows, features, appearance = torch.cat([training, split.validation]), list[Tensor](), list[Tensor]()
    with progress("Measuring what is familiar", len(rows)) as advance:
        for batch in map(framing, raw_batches(data.images, data.statistics.pixels, rows.tolist())):
            features.append(network.features(batch.to(device)).float().cpu())
            appearance.append(appearance_of(batch))
            advance(len(batch))
    unseen = torch.zeros(len(rows), dtype=torch.bool)
    examples: Examples = data.examples(rows, unseen, torch.cat(appearance), [torch.cat(features)[:, None]])
    known, validation = examples[: len(training)], examples[len(training) :]
    outliers = fit_outliers(known.rough_features(), strata[training], int(strata.max()) + 1)
    strangeness = standardise(outliers, outliers(validation.rough_features()))
    scores = torch.cat([torch.from_numpy(outputs).float(), strangeness], dim=1)
    novelty = calibrated([[outliers]], [1], known.appearance, strata[training], scores, data.target)
    memory = Memory.of(HeldOut.of(validation, scores, novelty), {}, [], labelled=examples)
    network.novelty = novelty.to(device)
    return memory
