"""The number of images of each class in each sample, and whether a sample still looks like the training images."""

import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from scipy import stats

from orbitpool.analysis.quantification import Quantifier
from orbitpool.errors import InputError
from orbitpool.estimators.image_predictor import Assessment, ImageClassifier
from orbitpool.estimators.predictor import Predictor
from orbitpool.io.datasets.reading import list_images
from orbitpool.io.images.sources import ImageInput
from orbitpool.training.memory import HeldOut

COLUMNS = ["sample", "class", "counted", "estimate", "low", "high", "changed"]
UNFAMILIAR = "unfamiliar"
TOLERATED_SHIFT = 0.5  # In standard deviations of the pixel statistics within a class.
FALSE_ALARMS = 1e-3  # The chance that sampling alone makes a sample look changed.
MEDIAN_VARIANCE = 2.0  # How much more a median varies than a mean: π / 2 for normal values, and a little to spare.

Row = dict[str, Any]


class Counter:
    """Turns what a classifier says of a sample's images into the sample's rows."""

    def __init__(self, model: Predictor) -> None:
        if not isinstance(model, ImageClassifier):
            raise InputError("Only a classifier can count images by class.")
        nothing = HeldOut(np.zeros(0, int), np.zeros(0, int), np.zeros((0, model.target_.outputs)), np.zeros(0))
        self.model, self.quantify = model, Quantifier(model.memory_.held_out if model.memory_ else nothing)

    def _changed(self, found: Assessment, chosen: np.ndarray) -> bool | None:
        """Whether most images are unfamiliar, or their pixel statistics are all off their classes' in one direction.

        Taking each image against its own class keeps a change of shares from looking like one of light or stain.
        """
        if (novelty := self.model.network_.novelty) is None:
            return None
        with self.model.predicting() as device:
            deviations = novelty.appearance.deviations_from(
                torch.tensor(found.appearance, dtype=torch.float32, device=device), torch.tensor(chosen, device=device)
            )
        shift, count = np.median(deviations.cpu().numpy(), axis=0), len(chosen)
        shares = np.bincount(chosen, minlength=self.model.target_.outputs) / count
        variance = MEDIAN_VARIANCE * (1 / count + (shares**2 / self.model.target_.counts).sum())
        by_chance = variance * stats.chi2.isf(FALSE_ALARMS, len(shift))
        mostly_unfamiliar = stats.binom.sf((found.novelty > 1).sum() - 1, count, 1 / 3) < FALSE_ALARMS
        return bool(shift @ shift > TOLERATED_SHIFT**2 + by_chance or mostly_unfamiliar)

    def rows(self, sample: str, found: Assessment) -> list[Row]:
        target, unfamiliar = self.model.target_, found.novelty > 1
        chosen = target.choose(found.activations)
        counted = np.bincount(np.where(unfamiliar, target.outputs, chosen), minlength=target.outputs + 1)
        if changed := self._changed(found, found.activations.argmax(1)):
            warnings.warn(
                f"The images of {sample} look unlike the training images as a whole, as after a change of stain, light "
                "or instrument. Its counts and intervals can't be trusted: label some of its images and train again.",
                stacklevel=2,
            )
        own_name = f"({UNFAMILIAR})" if UNFAMILIAR in target.names else UNFAMILIAR
        names = [*target.names, *[own_name] * (changed is not None)]  # Format 1 can't tell what is unfamiliar.
        cells = zip(names, counted.tolist(), *self.quantify(found.outputs, found.novelty), strict=False)
        return [
            dict(zip(COLUMNS, [sample, name, n, round(float(estimate), 1), int(low), int(high), changed], strict=True))
            for name, n, estimate, low, high in cells
        ]


def named_samples(samples: Mapping[Any, ImageInput] | Iterable[ImageInput]) -> dict[str, ImageInput]:
    """Each sample's images by its name: its key, the path as given, or its place in the list."""
    if isinstance(samples, str | os.PathLike):
        samples = [samples]
    if not isinstance(samples, Mapping):
        samples = {given if isinstance(given, str | os.PathLike) else at: given for at, given in enumerate(samples)}
    return {
        str(name): list_images([given]) if isinstance(given, str | os.PathLike) else given
        for name, given in samples.items()
    }


def count(model: Predictor, samples: Mapping[Any, ImageInput] | Iterable[ImageInput]) -> list[Row]:
    """How many images of each class each sample holds, corrected for the classifier's errors, with 95% intervals.

    `samples` is a list, or a dictionary by name. Each is a folder, or images as `predict` takes them. The result has a
    dictionary for each row of `orbitpool count`'s table, so `pandas.DataFrame` takes it. An unreadable image is left
    out, with a warning.
    """
    counter, rows = Counter(model), []
    for name, images in named_samples(samples).items():
        found = counter.model.assess(images, failed=(failed := dict[int, str]()))
        for reason in failed.values():
            warnings.warn(f"Left out of {name}: {reason}", stacklevel=2)
        rows += counter.rows(name, found) if len(found.outputs) else []
    return rows
