"""`RegionPoolClassifier`."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Self, cast

import numpy as np
from numpy.typing import ArrayLike
from torch import nn

from orbitpool.estimators.fitted import FittedImagePredictor
from orbitpool.estimators.image_predictor import ImageClassifier
from orbitpool.estimators.settings import default_transforms
from orbitpool.io.atomic import PathLike
from orbitpool.io.images.sources import ImageInput, Projection
from orbitpool.nn.patches.pool import PatchPool
from orbitpool.nn.region_starts import Start
from orbitpool.runtime.checkpoints import Checkpoints
from orbitpool.training.labelled import LabelledImages
from orbitpool.training.regions.objective import Penalties
from orbitpool.training.regions.pipeline import PenaltyValues, RegionKind, RegionRecord, RegionSettings, train_regions
from orbitpool.training.regions.solvers import Method
from orbitpool.transforms import TransformSet, rotations


class FittedRegions(FittedImagePredictor, RegionRecord):
    pass


class RegionPoolClassifier(ImageClassifier):
    """Patch codes, pooling regions and a softmax classifier; the regions are learned with the classifier.

    Parameters
    ----------
    regions
        `"learned"`, or a fixed pooling under the same treatment: `"quadrants"`, `"random"`, `"global"`,
        `"grid"`, `"pyramid"` or `"rings"`.
    transforms
        Take the maximum of the pooled features over this set.
    augment
        Train on random members of this set, and average the outputs over all of them.
    init, n_regions
        Where learned regions start; see `nn.RegionPool`. By default the paper's quadrants, but under 100 codes
        a 3 × 3 grid, since so few features are what limits the accuracy.
    alpha, l2, smooth
        Equation 5's α1 (the classifier's L2), α2 and α3. None scales with the data. Give several values for
        any of them, and the best combination is chosen by `cv`-fold cross-validation.
    solver, max_iter
        `"adam"` (stochastic) or the paper's `"lbfgs"`, and their steps: at most 3,000 for L-BFGS by default.
    cell_size
        The pre-pooling cell's side in patches; by default about nine cells a side. With several sizes, coarse
        to fine, each starts from the regions of the one before.
    code_batch, redundancy, n_jobs
        Learn regions on independent batches of this many codes (the paper: 40), `n_jobs` at a time, then the
        classifier on all. Each unit of `redundancy` above 1 adds the regions of a permuted batching.
    root
        Take the fourth root of the pooled features. The paper doesn't.
    image_size
        The side that images are fitted into; by default their own, up to 96.
    memory
        Codes beyond this many bytes go to a temporary file; by default half of the free memory.

    Attributes
    ----------
    classes_, estimate_, regions_, penalties_, cv_results_, objective_, n_iter_
    """

    kind = "RegionPoolClassifier"
    fitted_type = FittedRegions
    fitted_: FittedRegions

    def __init__(
        self,
        n_codes: int = 1600,
        *,
        regions: RegionKind = "learned",
        transforms: TransformSet | None = None,
        augment: TransformSet | None = None,
        init: Start | None = None,
        n_regions: int | None = None,
        alpha: PenaltyValues = None,
        l2: PenaltyValues = 0.0,
        smooth: PenaltyValues = None,
        cv: int = 5,
        solver: Method = "adam",
        max_iter: int | None = None,
        patch_size: int = 6,
        cell_size: int | Sequence[int] | None = None,
        code_batch: int | None = None,
        redundancy: int = 1,
        n_jobs: int | None = None,
        root: bool = True,
        image_size: int | None = None,
        image_shape: tuple[int, ...] | None = None,
        channels: Sequence[int] | None = None,
        channel_axis: int | str | None = None,
        projection: Projection | None = None,
        memory: float | None = None,
        device: str = "auto",
        random_state: int | np.random.RandomState | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_codes = n_codes
        self.regions = regions
        self.transforms = transforms
        self.augment = augment
        self.init = init
        self.n_regions = n_regions
        self.alpha = alpha
        self.l2 = l2
        self.smooth = smooth
        self.cv = cv
        self.solver = solver
        self.max_iter = max_iter
        self.patch_size = patch_size
        self.cell_size = cell_size
        self.code_batch = code_batch
        self.redundancy = redundancy
        self.n_jobs = n_jobs
        self.root = root
        self.image_size = image_size
        self.image_shape = image_shape
        self.channels = channels
        self.channel_axis = channel_axis
        self.projection = projection
        self.memory = memory
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def _build_network(self) -> nn.Module:
        return self._with_head(self.fitted_.build_pools(self.fitted_.framing, self._stored_transforms(), self.augment))

    def fit(
        self,
        X: ImageInput,
        y: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        checkpoints: PathLike | Checkpoints | None = None,
    ) -> Self:
        """Train; `groups` and `checkpoints` are as for `TIPoolClassifier`."""
        given = {setting.name: getattr(self, setting.name) for setting in fields(RegionSettings)}
        for name in "transforms", "augment":
            given[name] = rotations(1) if given[name] is None else default_transforms(given[name])
        settings = RegionSettings(**given)
        with self.working():
            data = LabelledImages.read(self.as_images(X, fitting=True), y, self.target_type, groups)
            with self._training(checkpoints, data.statistics.digest, data.encoded, data.groups) as run:
                trained, record = train_regions(data, settings, run)
        self._keep(data, trained, run, settings.transforms, record)
        return self

    @property
    def regions_(self) -> np.ndarray:
        """(code, region, row, column), in [0, 1]. After a join, those of the first dictionary."""
        return cast(PatchPool, self.network_.pools[0]).regions.weight.detach().cpu().numpy()

    @property
    def penalties_(self) -> Penalties:
        return self.fitted_.penalties

    @property
    def cv_results_(self) -> list[dict[str, float]]:
        """Each combination of penalties that was tried, with its mean accuracy."""
        return self.fitted_.cv_results

    @property
    def objective_(self) -> float:
        """Equation 5 at the end of training."""
        return self.fitted_.objective

    @property
    def n_iter_(self) -> int:
        """The solver's iterations before the held-out images joined; with `code_batch`, the mean over the batches."""
        return self.fitted_.iterations
