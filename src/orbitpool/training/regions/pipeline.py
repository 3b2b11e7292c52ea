"""The whole method of Malinowski and Fritz: a dictionary, the images' codes, then regions with their linear head."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field
from torch import nn

from orbitpool.data.preprocessing import Framing
from orbitpool.errors import InputError, check_choice
from orbitpool.nn.patches.pool import PatchPool
from orbitpool.nn.region_starts import Start
from orbitpool.runtime.run import Run
from orbitpool.training.labelled import LabelledImages, TrainedModel
from orbitpool.training.regions.code_batches import Batching
from orbitpool.training.regions.encoding import CodeSource, PatchSpec, patch_framing
from orbitpool.training.regions.fitting import fit_on_codes
from orbitpool.training.regions.objective import LinearTask, Penalties
from orbitpool.training.regions.penalty_search import PenaltySearch
from orbitpool.training.regions.solvers import Method, Solver
from orbitpool.transforms import TransformSet
from orbitpool.transforms.records import from_record, to_record

RegionKind = Literal["learned", "quadrants", "random", "global", "grid", "pyramid", "rings"]
PenaltyValues = float | Sequence[float] | None
FEW_CODES = 100  # With fewer codes than this, regions start as a 3 × 3 grid instead of quadrants.
LARGEST_SIZE, GRID_CELLS = 96, 9  # The largest default working size, and the default number of cells along its side.


@dataclass(frozen=True, kw_only=True)
class RegionSettings:
    """The settings of region training. `RegionPoolClassifier` documents each of them."""

    n_codes: int
    transforms: TransformSet
    augment: TransformSet
    image_size: int | None
    regions: RegionKind = "learned"
    init: Start | None = None
    n_regions: int | None = None
    alpha: PenaltyValues = None
    l2: PenaltyValues = 0.0
    smooth: PenaltyValues = None
    cv: int = 5
    solver: Method = "adam"
    max_iter: int | None = None
    patch_size: int = 6
    cell_size: int | Sequence[int] | None = None
    code_batch: int | None = None
    redundancy: int = 1
    n_jobs: int | None = None
    root: bool = True
    memory: float | None = None

    def __post_init__(self) -> None:
        check_choice("regions", self.regions, RegionKind)
        check_choice("solver", self.solver, Method)
        if self.redundancy < 1 or (self.redundancy > 1 and not self.code_batch):
            raise InputError("redundancy must be at least 1, and above 1 it needs code_batch, such as 40.")
        if self.code_batch and self.regions != "learned":
            raise InputError("code_batch is for learning regions; fixed ones don't need it.")

    @property
    def start(self) -> Start:
        if self.regions != "learned":
            return self.regions
        return self.init or ("grid" if self.n_regions else (3, 3) if self.n_codes < FEW_CODES else "quadrants")

    @property
    def given_penalties(self) -> dict[str, float | Sequence[float]]:
        given = {"classifier": self.alpha, "l2": self.l2, "smooth": self.smooth}
        return {name: value for name, value in given.items() if value is not None}


class RegionRecord(BaseModel):
    """What a model of patch codes keeps in its file, beyond what every model does."""

    parts: list[PatchSpec]
    """One for each dictionary."""
    augment: dict[str, Any] = Field(repr=False)
    penalties: Penalties
    objective: float
    iterations: int = 0
    cv_results: list[dict[str, float]] = []

    def build_pools(self, framing: Framing, transforms: TransformSet, augment: TransformSet | None) -> list[PatchPool]:
        """Build untrained pools to load weights into. `augment` is needed only if it holds a user's function."""
        return [part.build(framing, transforms, from_record(self.augment, augment)) for part in self.parts]


def train_regions(data: LabelledImages, settings: RegionSettings, run: Run) -> tuple[TrainedModel, RegionRecord]:
    count, task, learn_regions = len(data.images), LinearTask.of(data), settings.regions == "learned"
    usual = partial(Penalties.usual, count, copies=len(settings.augment))
    penalties, *alternatives = usual(settings.n_codes).combinations(**settings.given_penalties)
    patch, solver = settings.patch_size, Solver(settings.solver, settings.max_iter)
    size = max(settings.image_size or min(data.statistics.side, LARGEST_SIZE), patch)
    framing = patch_framing(data.statistics, data.images, patch, size)
    *coarser_cells, cell = np.atleast_1d(settings.cell_size or max(1, round((size - patch + 1) / GRID_CELLS))).tolist()
    spec = PatchSpec(codes=settings.n_codes, patch=patch, cell=cell, regions=settings.n_regions, root=settings.root)

    pixels = data.statistics.pixels
    source = CodeSource(data.images, pixels, framing, settings.transforms, settings.augment, settings.memory, run)
    data.check_transforms(source.augment * source.transforms, source.framed)
    split, results, iterations = data.split(run.seed), list[dict[str, float]](), 0
    if alternatives:
        search = PenaltySearch(source, spec, settings.start, learn_regions, task, [penalties, *alternatives], solver)
        penalties, results = search.best(split.training.numpy(), data.groups, settings.cv, settings.n_jobs)
    pool = source.new_pool(spec, settings.start, learn_regions, split.training.tolist())
    for coarse_cell in coarser_cells if learn_regions else []:
        source.learn_coarsely(pool, coarse_cell, task, split.training, penalties, solver)
    store = source.store(pool)
    if settings.code_batch:
        batching = Batching(settings.code_batch, settings.redundancy, settings.n_jobs)
        # A batch is a small model of its own, so the penalties that were left to the defaults are sized for that.
        chosen = {name: getattr(penalties, name) for name in settings.given_penalties}
        batch_penalties = replace(usual(settings.code_batch), **chosen)
        learned, iterations = batching.learn(store, task, split.training, batch_penalties, solver, run)
        pool.regions.unprojected = nn.Parameter(learned, requires_grad=False)
    fit = fit_on_codes([store], data, framing, split, penalties, solver, run)
    return fit.model, RegionRecord(
        parts=[spec.model_copy(update={"regions": pool.regions.weight.shape[1]})],
        augment=to_record(settings.augment),
        penalties=penalties,
        objective=fit.objective,
        iterations=iterations or fit.iterations,
        cv_results=results,
    )
