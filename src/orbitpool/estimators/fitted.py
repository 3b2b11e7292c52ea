"""What an estimator learned, apart from its network's tensors. These are the `fitted` part of a model file."""

import platform
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any, Self

import torch
from pydantic import BaseModel, Field, SerializeAsAny, computed_field

from orbitpool.data.preprocessing import Framing
from orbitpool.data.statistics import DatasetStatistics
from orbitpool.io.images.pixels import PixelFormat
from orbitpool.nn.novelty import NoveltyShape
from orbitpool.runtime.processes import processes
from orbitpool.runtime.run import Run
from orbitpool.targets.base import Target
from orbitpool.targets.estimates import HeldOutEstimate
from orbitpool.targets.image import ImageTarget
from orbitpool.transforms import TransformSet
from orbitpool.transforms.records import to_record
from orbitpool.version import VERSION

MOST_FINGERPRINTS = 500_000  # 9 MB of metadata.


class Provenance(BaseModel):
    seed: int
    images: int
    processes: int
    versions: dict[str, str]

    @classmethod
    def of(cls, run: Run, images: int) -> Self:
        versions = {"orbitpool": VERSION, "torch": torch.__version__, "timm": version("timm")}
        versions["python"] = platform.python_version()
        return cls(seed=run.seed, images=images, processes=processes(), versions=versions)


class Fitted(BaseModel):
    pixels: PixelFormat
    provenance: Provenance
    shape: tuple[int, int] | None
    """The training images' height and width, if they all had the same."""
    curve: list[float] = Field(default=[], repr=False)
    """The loss in the course of training."""


class FittedFraming(Fitted):
    framing: Framing


class FittedPredictor(Fitted):
    target: SerializeAsAny[Target]
    transforms: dict[str, Any] = Field(repr=False)
    """The set Φ that training used, so that a later default can't change the model."""
    seen: list[int] = Field(default=[], repr=False)
    """The training images' fingerprints, by which evaluation recognises them."""

    @property
    def classes(self) -> list[object] | None:
        return self.target.description().get("classes")

    @property
    def counts(self) -> list[int] | None:
        return self.target.description().get("counts")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def description(self) -> dict[str, Any]:
        """Written to the file for `orbitpool info`, which reads it without importing torch."""
        return {"task": self.target.task} | self.target.description()


class FittedImagePredictor(FittedFraming, FittedPredictor):
    target: SerializeAsAny[ImageTarget]
    features: int
    estimate: HeldOutEstimate | None = None
    novelty: NoveltyShape | None = Field(default=None, repr=False)
    """Format 1 has nothing to measure novelty from."""
    updates: int = 0
    """How often the heads have been fitted again since the trunks were trained."""


def fields_of_every_predictor(
    data: DatasetStatistics, transforms: TransformSet, run: Run, seen_before: Iterable[int] = ()
) -> dict[str, Any]:
    return {
        "pixels": data.pixels,
        "provenance": Provenance.of(run, len(data.shapes)),
        "shape": data.common_shape,
        "transforms": to_record(transforms),
        "seen": sorted({*seen_before, *data.duplicates.fingerprints})[:MOST_FINGERPRINTS],
    }
