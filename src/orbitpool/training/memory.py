"""What a model remembers of its images: features, labels and held-out answers, but no pixels and no file names."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from orbitpool.nn.novelty import STRANGENESS, Novelty
from orbitpool.runtime.torch_state import torch_defaults
from orbitpool.targets.estimates import HeldOutEstimate
from orbitpool.targets.image import ImageTarget

REMEMBERED_IMAGES = 1200  # Each takes 32 kB in the default model's file.


@dataclass(frozen=True)
class Examples:
    """Some images, with a row for each in every tensor."""

    encoded: Tensor
    groups: Tensor
    fingerprints: Tensor
    unseen: Tensor
    """Whether the trunks have never learned from the image, so that it can be held out from a new head."""
    zoomed: Tensor
    """Whether the row is of a rescaled copy of the image."""
    appearance: Tensor
    by_trunk: list[Tensor]
    """For each trunk, (image, level, ...): its features, or for validation images the scores of its heads."""

    def __len__(self) -> int:
        return len(self.encoded)

    def _combined(self, function: Callable[..., Tensor], *others: "Examples") -> Self:
        parts: list[Examples] = [self, *others]
        found: dict[str, Any] = {name: function(*(getattr(part, name) for part in parts)) for name in COLUMNS}
        trunks = zip(*(part.by_trunk for part in parts), strict=True)
        return replace(self, **found, by_trunk=[function(*tensors) for tensors in trunks])

    def __getitem__(self, rows: Tensor | slice) -> Self:
        return self._combined(lambda values: values[rows])

    def joined(self, *others: "Examples") -> Self:
        return self._combined(lambda *parts: torch.cat(parts), *others)

    def rough_features(self) -> Tensor:
        return torch.cat([features[:, 0] for features in self.by_trunk], dim=1)


COLUMNS = [field.name for field in fields(Examples) if field.name != "by_trunk"]


class HeldOut(NamedTuple):
    """The model's answers for labelled images, each from before it had learned from that image."""

    encoded: np.ndarray
    groups: np.ndarray
    outputs: np.ndarray
    novelty: np.ndarray

    @classmethod
    def of(cls, examples: Examples, scores: Tensor, novelty: Novelty) -> Self:
        """`scores` are the network's outputs for these examples, followed by their strangeness."""
        parts = examples.encoded, examples.groups, scores[:, :-STRANGENESS], novelty(scores, examples.appearance)
        return cls(*(part.numpy() for part in parts))

    @torch_defaults()
    def activations(self, target: ImageTarget) -> np.ndarray:
        return target.answers(torch.tensor(self.outputs).double(), torch.tensor(self.novelty).double()).numpy()

    def estimate(self, target: ImageTarget) -> HeldOutEstimate | None:
        labels = target.labels(self.encoded)
        return target.estimate(self.activations(target), labels, self.groups) if len(labels) else None


def _packed(name: str, values: Tensor) -> dict[str, Tensor]:
    """Rows of features in one byte each, over each feature's own range."""
    low, high = values.aminmax(dim=0) if len(values) else values.new_zeros(2, *values.shape[1:])
    step = (high - low).clamp(min=1e-20) / 255
    return {name: ((values - low) / step).round_().byte(), f"{name}.range": torch.stack([low, step])}


@dataclass(frozen=True)
class Memory:
    """Arrays as they are in the model file. They are unpacked only when they are asked for.

    There are three sets of `Examples`: `labelled`, `unlabelled` and `validation`. A model that can't be updated has
    only the first.
    """

    arrays: dict[str, np.ndarray]

    @classmethod
    def of(
        cls, held_out: HeldOut, facts: dict[str, Sequence[float]], nuisance: Iterable[Tensor], **sets: Examples
    ) -> Self:
        tensors: dict[str, Tensor] = {}
        for name, examples in sets.items():
            tensors |= {f"{name}.{column}": getattr(examples, column) for column in COLUMNS}
            for trunk, values in enumerate(examples.by_trunk):
                key = f"{name}.{trunk}"
                tensors |= {key: values} if name == "validation" else _packed(key, values)
        for trunk, values in enumerate(nuisance):
            tensors |= _packed(f"nuisance.{trunk}", values)
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        arrays |= {f"held_out.{name}": array for name, array in held_out._asdict().items()}
        arrays |= {name: np.array(values) for name, values in facts.items()}
        return cls({name: np.ascontiguousarray(array) for name, array in arrays.items()})

    def _unpacked(self, name: str) -> Tensor:
        values = torch.tensor(self.arrays[name])
        if f"{name}.range" not in self.arrays:
            return values
        low, step = torch.tensor(self.arrays[f"{name}.range"])
        return values.float().mul_(step).add_(low)

    def by_trunk(self, name: str) -> list[Tensor]:
        names = (f"{name}.{trunk}" for trunk in range(len(self.arrays)))
        return [self._unpacked(key) for key in names if key in self.arrays]

    def examples(self, name: str) -> Examples:
        columns = {column: self._unpacked(f"{name}.{column}") for column in COLUMNS}
        return Examples(**columns, by_trunk=self.by_trunk(name))

    @property
    def held_out(self) -> HeldOut:
        return HeldOut(*(self.arrays[f"held_out.{name}"] for name in HeldOut._fields))
