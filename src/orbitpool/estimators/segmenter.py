"""`TIPoolSegmenter`."""

from collections.abc import Sequence
from typing import Self, cast

import numpy as np
import torch

from orbitpool.data.preprocessing import Scaling, standardised_images
from orbitpool.data.statistics import measure_dataset
from orbitpool.data.transform_checks import check_customs
from orbitpool.errors import InputError, check_choice
from orbitpool.estimators.dense_predictor import TILE, DensePredictor, FittedDense
from orbitpool.estimators.fitted import fields_of_every_predictor
from orbitpool.estimators.settings import default_transforms
from orbitpool.io.atomic import PathLike
from orbitpool.io.images.sources import ImageInput, Images
from orbitpool.io.masks.backgrounds import find_background
from orbitpool.io.masks.checks import class_counts, evenly_spaced
from orbitpool.io.masks.sources import mask_source
from orbitpool.io.masks.training_masks import read_training_masks
from orbitpool.io.masks.values import Value
from orbitpool.runtime.checkpoints import Checkpoints
from orbitpool.runtime.progress import progress
from orbitpool.targets.base import Scores
from orbitpool.targets.masks import PixelClasses
from orbitpool.training.dense.pipeline import UNetSpec, train_dense
from orbitpool.training.effort import Effort
from orbitpool.transforms import TransformSet
from orbitpool.transforms.framing import middle_of

PREDICTED_PLANES = 8  # After training on strokes, this many predictions show which class is the background.


class TIPoolSegmenter(DensePredictor):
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
    target_type = PixelClasses
    fitted_type = FittedDense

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
    def target_(self) -> PixelClasses:
        target = cast(PixelClasses, self.fitted_.target)
        if self.background is None:
            return target
        return target.model_copy(update={"background": target.style.background_class(self.background)})

    @property
    def classes_(self) -> np.ndarray:
        return self.target_.style.classes

    @property
    def background_(self) -> int | None:
        return self.target_.background

    def fit(self, X: ImageInput, y: ImageInput, *, checkpoints: PathLike | Checkpoints | None = None) -> Self:
        """Train on images X and masks y. `checkpoints` is as for `TIPoolClassifier`."""
        check_choice("effort", self.effort, Effort)
        with self.working():
            return self._fit(self.as_images(X, fitting=True), y, checkpoints)

    def _fit(self, images: Images, y: ImageInput, checkpoints: PathLike | Checkpoints | None) -> Self:
        masks = read_training_masks(
            images,
            mask_source(y, images),
            threshold=self.threshold,
            unlabelled=self.unlabelled,
            classes=self.n_classes,
            background=self.background,
            flip=self.flip_masks,
        )
        counts = class_counts(masks.labels, len(masks.style.values)).tolist()
        target, planes = (
            PixelClasses(style=masks.style, counts=counts, background=masks.background),
            self.planes(images),
        )
        data, transforms = measure_dataset(planes), default_transforms(self.transforms)
        scaling, trunk = Scaling(mean=data.mean, deviation=data.deviation), UNetSpec.sized(self.effort, target.outputs)
        with self._training(checkpoints, data.digest, *masks.labels) as run:
            network = trunk.build(data.pixels.channels, target.outputs, transforms).to(run.device)
            inputs = standardised_images(planes, data.pixels, scaling, data.shapes, run.device)
            check_customs(transforms, inputs[0][None].to(run.device).float())
            labels = [torch.from_numpy(np.ascontiguousarray(plane)).to(inputs[0].device) for plane in masks.labels]
            curve = train_dense(network, inputs, labels, target, self.effort, run)
        common = fields_of_every_predictor(data, transforms, run)
        self.network_ = network.eval()
        self.fitted_ = FittedDense(target=target, curve=curve, scaling=scaling, trunk=trunk, **common)
        if masks.guessed_from_strokes:
            target.background = self._background_of_predictions(planes)
        return self

    def _background_of_predictions(self, planes: Images) -> int:
        """The class that surrounds the others in the middle of some training images, or else the first."""
        chosen = evenly_spaced(range(len(planes)), PREDICTED_PLANES)
        with progress("Finding the background", 1):
            predicted = [self.stack_labels(middle_of(planes[k], TILE, TILE)[None], planes.name(k))[0] for k in chosen]
        return find_background(predicted, self.target_.style) or 0

    def stack_labels(self, slices: np.ndarray, name: str) -> np.ndarray:
        """(slice, height, width) class numbers, from the same arguments as `stack_activations`."""
        return self._fill(np.empty(slices.shape[:3], np.uint8), self._conformed(slices, name), self.target_.most_likely)

    def predict_proba(self, X: ImageInput) -> np.ndarray | list[np.ndarray]:
        """One (height, width, class) array an image, in the order of `classes_`: stacked if X is, else a list."""
        return self._for_each_image(X, self.stack_activations)

    def predict(self, X: ImageInput) -> np.ndarray | list[np.ndarray]:
        """One mask an image, in the training masks' values."""
        return self._for_each_image(X, lambda slices, name: self.target_.decode(self.stack_labels(slices, name)))

    def confusions(self, X: ImageInput, y: object) -> np.ndarray:
        """(image, true class, predicted class): counts of labelled pixels."""
        images, counts = self.as_images(X), []
        masks, target = mask_source(y, images), self.target_
        with self.working(), progress("Predicting", len(images)) as advance:
            for index, true in enumerate(target.encode(images, masks, flip=self.flip_masks)):
                counts.append(target.confusion(true, self.stack_labels(images.slices(index), images.name(index))))
                advance(1)
        if not np.any(counts):
            raise InputError(
                f"Every pixel of {masks.name(0)} and any other masks is unlabelled: nothing can be scored."
            )
        return np.array(counts)

    def measure(self, X: ImageInput, y: object) -> Scores:
        confusions = self.confusions(X, y)
        return {"images": len(confusions)} | self.target_.metrics(confusions.sum(0))

    def score(self, X: ImageInput, y: ImageInput) -> float:
        """Dice over all pixels, averaged over the classes other than `background_`."""
        return self.measure(X, y)["dice"]
