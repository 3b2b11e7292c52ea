"""`TIPoolInstanceSegmenter`."""

from collections.abc import Iterator, Sequence
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from orbitpool.data.held_out_objects import MOST_IMAGES, hold_out
from orbitpool.data.preprocessing import Scaling, standardised_images
from orbitpool.data.statistics import measure_dataset
from orbitpool.errors import InputError, check_choice
from orbitpool.estimators.dense_predictor import DensePredictor, FittedDense
from orbitpool.estimators.fitted import fields_of_every_predictor
from orbitpool.estimators.settings import default_transforms
from orbitpool.io.atomic import PathLike
from orbitpool.io.images.sources import ImageInput, Images
from orbitpool.io.masks.checks import evenly_spaced
from orbitpool.io.masks.object_labels import ObjectStyle
from orbitpool.io.masks.paired_labels import paired_labels
from orbitpool.io.masks.sources import mask_source
from orbitpool.io.masks.values import Value
from orbitpool.nn.dense import DenseAverage
from orbitpool.nn.models import DenseNetwork
from orbitpool.nn.trunks.unet import UNet
from orbitpool.runtime.checkpoints import Checkpoints
from orbitpool.runtime.progress import progress
from orbitpool.runtime.run import Run
from orbitpool.targets.base import Scores
from orbitpool.targets.estimates import MetricsEstimate
from orbitpool.targets.object_maps import object_maps
from orbitpool.targets.object_matching import Matching, object_scores
from orbitpool.targets.object_sizes import ObjectSizes
from orbitpool.targets.objects import Objects
from orbitpool.training.dense.averaged import train_averaged
from orbitpool.training.dense.pipeline import UNetSpec
from orbitpool.training.effort import Effort
from orbitpool.transforms import TransformSet, scales

STEPS = {"quick": 800, "standard": 4500, "thorough": 13_000}
FULL_OBJECTS = 400  # With fewer objects there are fewer steps, in proportion to the square root of their number.
LAST_SHARE, LAST_PACE = 0.15, 0.2  # The last steps learn from the held-out images too, at a lower learning rate.


class TIPoolInstanceSegmenter(DensePredictor):
    """Finds each object in an image, also where objects touch. The objects turn with the image.

    Masks are label images, in which 0 is the background and each object has its own number, or files of outlines.
    The objects' size comes from the masks.

    Parameters
    ----------
    transforms
        The set Φ; `rotations(4) * flips()` by default. It can't hold a custom function.
    unlabelled
        The mask value, or (red, green, blue), of pixels to leave out of training and scoring. 0 says that only some
        of the training objects are labelled. Negative values are always left out.
    effort, tile_size, flip_masks, channels, channel_axis, device
        As for `TIPoolSegmenter`.

    Attributes
    ----------
    estimate_
        The scores on held-out objects, or None if there were too few to spare.
    """

    kind = "TIPoolInstanceSegmenter"
    target_type = Objects
    fitted_type = FittedDense

    def __init__(
        self,
        transforms: TransformSet | None = None,
        *,
        effort: Effort = "standard",
        tile_size: int | None = None,
        unlabelled: Value | None = None,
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
        self.flip_masks = flip_masks
        self.channels = channels
        self.channel_axis = channel_axis
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @property
    def target_(self) -> Objects:
        return cast(Objects, self.fitted_.target)

    @property
    def estimate_(self) -> MetricsEstimate | None:
        return self.target_.estimate

    def _build_network(self) -> nn.Module:
        spec, transforms, scale = self.fitted_.trunk, self._stored_transforms(), self.target_.sizes.scale
        trunk = UNet(self.fitted_.pixels.channels, spec.widths, spec.features)
        members = transforms if scale == 1 else scales(scale) * transforms
        return DenseNetwork(DenseAverage(trunk, members, stride=trunk.stride, halo=trunk.halo), nn.Identity())

    def true_objects(self, images: Images, y: object, *, fitting: bool = False) -> Iterator[np.ndarray]:
        """Each mask's (slice, height, width) numbers, as `ObjectStyle` gives them.

        Outside a fit, 0 is always the background: a score that left it out would not count invented objects.
        """
        style = ObjectStyle(self.unlabelled if fitting or np.any(self.unlabelled) else None)
        return paired_labels(images, mask_source(y, images), style, background=0, flip=self.flip_masks)

    def fit(self, X: ImageInput, y: ImageInput, *, checkpoints: PathLike | Checkpoints | None = None) -> Self:
        """Train on images X and their objects y. `checkpoints` is as for `TIPoolClassifier`."""
        check_choice("effort", self.effort, Effort)
        if not (transforms := default_transforms(self.transforms)).built_in:
            raise InputError("Objects need a set Φ without custom functions, since those can't turn a direction back.")
        with self.working():
            images = self.as_images(X, fitting=True)
            labels = [plane for stack in self.true_objects(images, y, fitting=True) for plane in stack]
            planes = self.planes(images)
            if not any(plane.max() > 0 for plane in labels):
                raise InputError("The masks hold no object, so there is nothing to learn.")
            data, target = measure_dataset(planes), Objects.of(ObjectSizes.of(labels))
            scaling = Scaling(mean=data.mean, deviation=data.deviation)
            trunk = UNetSpec.sized(self.effort, target.outputs).model_copy(update={"features": target.outputs})
            with self._training(checkpoints, data.digest, *labels) as run:
                # The held-out images are predicted halfway, and a fit that fails must leave this model as it was.
                learner = type(self)(**self.get_params(deep=False) | {"verbose": False})
                common = fields_of_every_predictor(data, transforms, run)
                learner.fitted_ = FittedDense(target=target, scaling=scaling, trunk=trunk, **common)
                learner.network_ = cast(DenseNetwork, learner._build_network().to(run.device))
                inputs = standardised_images(planes, data.pixels, scaling, data.shapes, run.device)
                learner._train(planes, inputs, labels, run)
        self.fitted_, self.network_ = learner.fitted_, learner.network_.eval()
        return self

    def _train(self, planes: Images, inputs: list[Tensor], labels: list[np.ndarray], run: Run) -> None:
        target, maps, sizes = self.target_, [], self.target_.sizes
        only_some = self.unlabelled is not None and not np.any(self.unlabelled)
        with progress("Tracing the objects", len(labels)) as advance:
            for plane in labels:
                found = torch.from_numpy(object_maps(plane, sizes.usual_area, only_some=only_some))
                maps.append(found.to(inputs[0].device, torch.float16))
                advance(1)

        def learn(shown: list[Tensor], share: float, pace: float, title: str) -> list[float]:
            steps = share * STEPS[self.effort] * min(max((sizes.count / FULL_OBJECTS) ** 0.5, 0.25), 1)
            pool, view = cast(DenseAverage, self.network_.pool), 1.2 * sizes.length * sizes.scale
            return train_averaged(pool, inputs, shown, target, run, steps=int(steps), view=view, pace=pace, title=title)

        held, shown = hold_out(labels, planes.origins(), run.seed), list(maps)
        for index, part in held.items():
            shown[index] = maps[index].masked_fill(torch.from_numpy(part.hidden).to(maps[index].device), 0)
        self.fitted_.curve = learn(shown, 1 - LAST_SHARE * bool(held), 1, "Training")
        if held:
            scored = evenly_spaced(list(held), MOST_IMAGES)
            activations = [self.stack_activations(planes.slices(k), planes.name(k))[0] for k in scored]
            target.choose_decoding(activations, [held[k].labels for k in scored])
            learn(maps, LAST_SHARE, LAST_PACE, "Training on all images")

    def stack_labels(self, slices: np.ndarray, name: str) -> np.ndarray:
        """(slice, height, width) numbers, from the same arguments as `stack_activations`. Each slice counts from 1."""
        return np.stack([self.target_.decoding(self.stack_activations(plane[None], name)[0]) for plane in slices])

    def predict(self, X: ImageInput) -> np.ndarray | list[np.ndarray]:
        """One label image an image: stacked if X is, else a list."""
        return self._for_each_image(X, self.stack_labels)

    def matchings(self, X: ImageInput, y: object) -> list[Matching]:
        """How the predicted objects compare with the true ones, in each slice of each image."""
        images, found = self.as_images(X), []
        with self.working(), progress("Predicting", len(images)) as advance:
            for index, true in enumerate(self.true_objects(images, y)):
                found += list(map(Matching.of, true, self.stack_labels(images.slices(index), images.name(index))))
                advance(1)
        return found

    def measure(self, X: ImageInput, y: object) -> Scores:
        return {"images": len(self.as_images(X))} | object_scores(self.matchings(X, y))

    def score(self, X: ImageInput, y: ImageInput) -> float:
        """TP / (TP + FP + FN) over all objects, where a match needs an intersection over union of 0.5."""
        return self.measure(X, y)["ap50"]
