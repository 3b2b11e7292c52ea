"""`RegionPoolClassifier`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import nn

from orbitpool.errors import InputError, check_choice
from orbitpool.estimators.base import default_transforms, remembered
from orbitpool.estimators.classifying import FittedClassifier, ImageClassifier
from orbitpool.estimators.estimate import Estimate
from orbitpool.estimators.patch_codes import patch_framing
from orbitpool.io.atomic import PathLike
from orbitpool.io.sources import Projection
from orbitpool.nn.models import PooledClassifier
from orbitpool.nn.region_starts import Start
from orbitpool.training.checks import check_transforms
from orbitpool.training.region_batches import Batching
from orbitpool.training.region_course import PatchSpec, RegionCourse
from orbitpool.training.region_fit import fit_on_codes
from orbitpool.training.region_objective import Penalties
from orbitpool.training.region_solvers import Method, Solver
from orbitpool.training.region_trials import Trial
from orbitpool.training.splits import bundles, hold_out
from orbitpool.training.survey import survey
from orbitpool.training.torch_state import torch_defaults
from orbitpool.transforms import TransformSet, rotations
from orbitpool.transforms.records import from_record, to_record

Kind = Literal["learned", "quadrants", "random", "global", "grid", "pyramid", "rings"]
Alpha = float | Sequence[float] | None
FEW_CODES = 100
LARGEST, GRID = 96, 9  # By default: the working size, and the cells along its side.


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

    class Learned(FittedClassifier):
        parts: list[PatchSpec]
        penalties: Penalties
        objective: float
        augment: dict[str, Any]
        iterations: int = 0
        cv_results: list[dict[str, float]] = []  # noqa: RUF012

    def __init__(
        self,
        n_codes: int = 1600,
        *,
        regions: Kind = "learned",
        transforms: TransformSet | None = None,
        augment: TransformSet | None = None,
        init: Start | None = None,
        n_regions: int | None = None,
        alpha: Alpha = None,
        l2: Alpha = 0.0,
        smooth: Alpha = None,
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

    def _sets(self) -> tuple[TransformSet, TransformSet]:
        transforms, augment = (
            rotations(1) if s is None else default_transforms(s) for s in (self.transforms, self.augment)
        )
        return transforms, augment

    def _fitted_sets(self) -> tuple[TransformSet, TransformSet]:
        return from_record(self.fitted_.transforms, self.transforms), from_record(self.fitted_.augment, self.augment)

    def _network(self) -> nn.Module:
        pools = [part.build(self.fitted_.framing, *self._fitted_sets()) for part in self.fitted_.parts]
        return PooledClassifier(pools, self.fitted_.features, len(self.fitted_.classes))

    def _check(self) -> None:
        check_choice("regions", self.regions, Kind)
        check_choice("solver", self.solver, Method)
        if self.redundancy < 1 or (self.redundancy > 1 and not self.code_batch):
            raise InputError("redundancy must be at least 1, and above 1 it needs code_batch, such as 40.")
        if self.code_batch and self.regions != "learned":
            raise InputError("code_batch is for learning regions; fixed ones don't need it.")

    def _start(self) -> Start:
        if self.regions != "learned":
            return self.regions
        return self.init or ("grid" if self.n_regions else (3, 3) if self.n_codes < FEW_CODES else "quadrants")

    def _usual(self, images: int, codes: int) -> Penalties:
        return Penalties.usual(images, codes, len(self._sets()[1]))

    def _given(self) -> dict[str, float | Sequence[float]]:
        """The penalties that the caller set."""
        given = {"classifier": self.alpha, "l2": self.l2, "smooth": self.smooth}
        return {name: value for name, value in given.items() if value is not None}

    @torch_defaults()
    def fit(self, X: Any, y: Any, *, groups: Any = None, checkpoints: PathLike | None = None) -> Self:
        """Train; `groups` and `checkpoints` are as for `TIPoolClassifier`."""
        self._check()
        images = self._images(X, fitting=True)
        labels, classes = self._encode(y, len(images))
        data, targets, learning = survey(images), torch.from_numpy(labels), self.regions == "learned"
        penalties, *others = self._usual(len(images), self.n_codes).combinations(**self._given())
        bundle = bundles(data.duplicates.originals(labels), groups)
        size = max(self.image_size or min(data.side, LARGEST), self.patch_size)
        framing = patch_framing(data, images, self.patch_size, size)
        *coarser, cell = np.atleast_1d(self.cell_size or max(1, round((size - self.patch_size + 1) / GRID))).tolist()
        spec = PatchSpec(codes=self.n_codes, patch=self.patch_size, cell=cell, regions=self.n_regions, root=self.root)
        solver, results, iterations = Solver(self.solver, self.max_iter), list[dict[str, float]](), 0
        with self._run(checkpoints, data.digest, labels, bundle) as run:
            course = RegionCourse(images, data, framing, *self._sets(), self.memory, run)
            check_transforms(course.augment * course.transforms, course.framed, labels, bundle, classes["classes"])
            held = torch.from_numpy(hold_out(labels, bundle, np.random.default_rng(run.seed)))
            taught = (~held).nonzero()[:, 0]
            if others:
                trial = Trial(course, spec, self._start(), learning, targets, [penalties, *others], solver)
                penalties, results = trial.cross_validate(taught.numpy(), bundle, self.cv, self.n_jobs)
            pool = course.new_pool(spec, self._start(), learning, taught.tolist())
            for cell in coarser if learning else []:
                course.learn_coarsely(pool, cell, targets, taught, penalties, solver)
            store = course.store(pool)
            if self.code_batch:
                batching = Batching(self.code_batch, self.redundancy, self.n_jobs)
                # A batch is a small model of its own, so what was left to the defaults is sized for that.
                chosen = {name: getattr(penalties, name) for name in self._given()}
                each = replace(self._usual(len(images), self.code_batch), **chosen)
                learned, iterations = batching.learn(store, targets, taught, each, solver, run)
                pool.regions.unprojected = nn.Parameter(learned, requires_grad=False)
            outcome = fit_on_codes([store], targets, held, penalties, solver, run)
        self.network_ = outcome.network
        self.fitted_ = self.Learned(
            pixels=data.pixels,
            provenance=self._provenance(run, len(images)),
            curve=outcome.curve,
            framing=framing,
            shape=data.common_shape,
            features=self.network_.head.in_features,
            estimate=Estimate.of(labels[held.numpy()], outcome.right, bundle[held.numpy()], classes["classes"]),
            transforms=to_record(course.transforms),
            augment=to_record(course.augment),
            parts=[spec.model_copy(update={"regions": pool.regions.weight.shape[1]})],
            penalties=penalties,
            objective=outcome.objective,
            seen=remembered(data.duplicates.fingerprints),
            iterations=iterations or outcome.iterations,
            cv_results=results,
            **classes,
        )
        return self

    @property
    def transforms_(self) -> TransformSet:
        return self.network_.pools[0].transforms

    @property
    def regions_(self) -> np.ndarray:
        """(code, region, row, column), in [0, 1]. After a join, those of the first dictionary."""
        return self.network_.pools[0].regions.weight.detach().cpu().numpy()

    @property
    def penalties_(self) -> Penalties:
        return self.fitted_.penalties

    @property
    def cv_results_(self) -> list[Mapping[str, float]]:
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
