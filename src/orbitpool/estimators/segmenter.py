"""`TIPoolSegmenter`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch
from pydantic import computed_field, model_validator
from torch import Tensor, nn

from orbitpool.errors import InputError, check_choice
from orbitpool.estimators.base import Estimator, FittedPooling, default_transforms, remembered
from orbitpool.estimators.overlap import foreground_dice
from orbitpool.io.atomic import PathLike
from orbitpool.io.backgrounds import background_from_counts, find_background
from orbitpool.io.mask_checks import class_counts, evenly_spaced
from orbitpool.io.mask_sources import mask_source
from orbitpool.io.mask_values import Value
from orbitpool.io.masks import UNLABELLED, MaskStyle
from orbitpool.io.paired_labels import paired_labels
from orbitpool.io.sources import Images
from orbitpool.io.training_masks import read_training_masks
from orbitpool.training.checks import check_customs
from orbitpool.training.inputs import Scaling, standardised
from orbitpool.training.progress import progress
from orbitpool.training.recipes import Effort
from orbitpool.training.segment import UNetSpec, train_segmenter
from orbitpool.training.survey import survey
from orbitpool.training.torch_state import torch_defaults
from orbitpool.transforms import TransformSet
from orbitpool.transforms.records import from_record, to_record
from orbitpool.transforms.tiles import Tile, tiles

TILE = 1024  # Its halo adds a third to the work; larger tiles fall out of the cache and gain nothing.
PREDICTED_PLANES = 8  # After training on strokes, this many predictions show which class is the background.


class TIPoolSegmenter(Estimator):
    """A pixel classifier whose masks turn with the image.

    Images and masks are arrays, or lists of arrays of any sizes, or of paths.
    A file that holds a stack is taken slice by slice; in an array, each slice is an image.
    The mask `None` stands for one that is all background.

    Parameters
    ----------
    transforms
        The set Φ; `rotations(4) * flips()` by default. A custom function needs its inverse.
    effort
        `"quick"`, `"standard"` or `"thorough"`.
    tile_size
        The side of the tiles that large images are predicted in, without their halo. It changes only the
        memory needed, and is chosen for you by default.
    unlabelled
        The mask value, or (red, green, blue), of pixels to leave out of training and scoring.
    threshold
        Take mask values from this up as foreground: 1 for instance labels, 128 for blurred masks.
    n_classes
        Confirms that masks which look like instance labels or blur do hold this many classes.
    background
        The mask value, or (red, green, blue), of the class that `score` leaves out; `"none"` to score every class.
        By default it is worked out from the training masks. It can be changed after a fit.
    flip_masks
        Whether to turn a mask upside down where only one of it and its image is a FITS file, as masks that were made
        from astropy's arrays need. By default, masks that plainly need it are refused. Predictions are always upright.
    channels, channel_axis, device
        As for `TIPoolClassifier`.

    Attributes
    ----------
    classes_
        The masks' values; (class, 3) for colour masks, and the channels' numbers for one-hot masks.
    background_
        The background's index in `classes_`, or None if no class is one.
    """

    kind = "TIPoolSegmenter"

    class Learned(FittedPooling):
        scaling: Scaling
        masks: MaskStyle
        trunk: UNetSpec
        counts: list[int]
        background: int | None = None

        @model_validator(mode="after")
        def _guess_unrecorded_background(self) -> Self:
            if "background" not in self.model_fields_set:
                self.background = background_from_counts(self.counts, self.masks)
            return self

        @computed_field  # type: ignore[prop-decorator]
        @property
        def classes(self) -> list[Any]:
            return self.masks.classes.tolist()

    def __init__(
        self,
        transforms: TransformSet | None = None,
        *,
        effort: Effort = "standard",
        tile_size: int | None = None,
        unlabelled: Value | None = None,
        threshold: float | None = None,
        n_classes: int | None = None,
        background: Value | str | None = None,
        flip_masks: bool | None = None,
        channels: Sequence[int] | None = None,
        channel_axis: int | str | None = None,
        device: str = "auto",
        random_state: int | np.random.RandomState | None = None,
        verbose: bool = False,
    ) -> None:
        self.transforms = transforms
        self.effort = effort
        self.tile_size = tile_size
        self.unlabelled = unlabelled
        self.threshold = threshold
        self.n_classes = n_classes
        self.background = background
        self.flip_masks = flip_masks
        self.channels = channels
        self.channel_axis = channel_axis
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @property
    def classes_(self) -> np.ndarray:
        return self.fitted_.masks.classes

    @property
    def background_(self) -> int | None:
        fitted = self.fitted_
        return fitted.background if self.background is None else fitted.masks.background_class(self.background)

    @property
    def transforms_(self) -> TransformSet:
        return self.network_.pool.transforms

    def _network(self) -> nn.Module:
        fitted = self.fitted_
        return fitted.trunk.build(
            fitted.pixels.channels, len(fitted.masks.values), from_record(fitted.transforms, self.transforms)
        )

    @torch_defaults()
    def fit(self, X: Any, y: Any, *, checkpoints: PathLike | None = None) -> Self:
        """Train on images X and masks y. `checkpoints` is as for `TIPoolClassifier`."""
        check_choice("effort", self.effort, Effort)
        images = self._images(X, fitting=True)
        masks = read_training_masks(
            images,
            mask_source(y, images),
            threshold=self.threshold,
            unlabelled=self.unlabelled,
            classes=self.n_classes,
            background=self.background,
            flip=self.flip_masks,
        )
        style, labels, planes = masks.style, masks.labels, images.each_slice()
        data, classes = survey(planes), len(style.values)
        scaling, trunk = Scaling(mean=data.mean, deviation=data.deviation), UNetSpec.sized(self.effort, classes)
        with self._run(checkpoints, data.digest, *labels) as run:
            network = trunk.build(data.pixels.channels, classes, default_transforms(self.transforms)).to(run.device)
            inputs = standardised(planes, data.pixels, scaling, data.shapes, run.device)
            check_customs(network.pool.transforms, inputs[0][None].to(run.device).float())
            targets = [torch.from_numpy(np.ascontiguousarray(plane)).to(inputs[0].device) for plane in labels]
            curve = train_segmenter(network, inputs, targets, self.effort, run)
        self.network_ = network.eval()
        self.fitted_ = self.Learned(
            pixels=data.pixels,
            provenance=self._provenance(run, len(planes)),
            curve=curve,
            transforms=to_record(network.pool.transforms),
            seen=remembered(data.duplicates.fingerprints),
            scaling=scaling,
            masks=style,
            trunk=trunk,
            shape=data.common_shape,
            counts=class_counts(labels, classes).tolist(),
            background=masks.background,
        )
        if masks.guessed_from_strokes:
            self.fitted_.background = self._background_of_predictions(planes)
        return self

    def _background_of_predictions(self, planes: Images) -> int:
        """The class that surrounds the others in the middle of some training images, or else the first."""
        predicted = []
        for index in evenly_spaced(range(len(planes)), PREDICTED_PLANES):
            pixels = planes.slices(index)
            top, left = (max(0, (side - TILE) // 2) for side in pixels.shape[1:3])
            middle = pixels[:, top : top + TILE, left : left + TILE]
            predicted += list(self._stack(middle, planes.name(index), probabilities=False))
        return find_background(predicted, self.fitted_.masks) or 0

    def tiles(self, height: int, width: int, size: int | None = None) -> Iterator[Tile]:
        pool, size = self.network_.pool, size or self.tile_size
        if size is not None and (size < 1 or pool.reach is None):
            raise InputError(
                f"tile_size={size} can't be used: it must be positive, and a custom function needs whole images."
            )
        if size is None:
            whole = pool.reach is None or height * width <= 2 * TILE**2
            size = max(height, width) if whole else -(-max(height, width) // -(-max(height, width) // TILE))
        return tiles(height, width, size, pool.reach or 0, pool.stride)

    def predict_tile(self, raw: np.ndarray, tile: Tile) -> Tensor:
        """(height, width, class) probabilities of a tile, from what `tile.read` covers in the training units."""
        with self._predicting() as device:
            pixels = torch.from_numpy(raw).permute(2, 0, 1)[None].to(device)
            logits = self.network_(self.fitted_.scaling.standardise(pixels), tile.margins)
            return logits[0, :, *tile.keep].contiguous().softmax(0).permute(1, 2, 0).cpu()

    def _stack(self, slices: np.ndarray, name: str, *, probabilities: bool) -> np.ndarray:
        """(slice, height, width, class) probabilities, or (slice, height, width) class numbers."""
        shape = *slices.shape[:3], len(self.classes_)
        result = np.empty(shape, np.float32) if probabilities else np.empty(shape[:3], np.uint8)
        for plane, out in zip(slices, result, strict=True):
            raw = self.fitted_.pixels.conform(plane, name)
            for tile in self.tiles(*raw.shape[:2]):
                found = self.predict_tile(raw[tile.read], tile)
                out[tile.write] = found if probabilities else most_likely(found)
        return result

    def _each(self, X: Any, finish: Callable[[np.ndarray], np.ndarray], *, probabilities: bool) -> Any:
        images, results = self._images(X), []
        with progress("Predicting", len(images), show=self.verbose) as advance:
            for index in range(len(images)):
                stack = finish(self._stack(images.slices(index), images.name(index), probabilities=probabilities))
                results.append(stack[0] if len(stack) == 1 else stack)
                advance(1)
        return np.stack(results) if getattr(X, "ndim", 0) > 2 else results

    def predict_proba(self, X: Any) -> Any:
        """One (height, width, class) array an image, in the order of `classes_`: stacked if X is, else a list."""
        return self._each(X, lambda found: found, probabilities=True)

    def predict(self, X: Any) -> Any:
        """One mask an image, in the training masks' values."""
        return self._each(X, lambda labels: self.classes_.take(labels, axis=0), probabilities=False)

    def confusions(self, X: Any, y: Any) -> np.ndarray:
        """(image, true class, predicted class): counts of labelled pixels."""
        images, classes = self._images(X), len(self.classes_)
        masks, counts = mask_source(y, images), []
        labels = paired_labels(images, masks, self.fitted_.masks, background=self.background_, flip=self.flip_masks)
        with progress("Predicting", len(images), show=self.verbose) as advance:
            for index, true in enumerate(labels):
                found = self._stack(images.slices(index), images.name(index), probabilities=False)
                pairs = (true.astype(np.uint16) * classes + found)[true != UNLABELLED]
                counts.append(np.bincount(pairs, minlength=classes**2).reshape(classes, classes))
                advance(1)
        if not np.any(counts):
            raise InputError(
                f"Every pixel of {masks.name(0)} and any other masks is unlabelled: nothing can be scored."
            )
        return np.array(counts)

    def score(self, X: Any, y: Any) -> float:
        """Dice over all pixels, averaged over the classes other than `background_`."""
        return foreground_dice(self.confusions(X, y).sum(0), self.background_)


def most_likely(probabilities: Tensor) -> Tensor:
    """`argmax` over the last axis, which torch does several times slower for few classes."""
    best, *others = probabilities.unbind(-1)
    labels = torch.zeros_like(best, dtype=torch.uint8)
    for number, other in enumerate(others, 1):
        labels, best = labels.masked_fill_(other > best, number), best.maximum(other)
    return labels
