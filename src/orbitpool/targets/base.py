"""What every target provides, and what one with an answer for each pixel adds."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import BaseModel
from torch import Tensor

Scores = dict[str, Any]
"""Metrics by name, in types that JSON can hold. `orbitpool evaluate --json` prints them as they are."""
TextTable = list[tuple[object, ...]]
"""Rows for people to read, the first being the header."""


class Headline(NamedTuple):
    """One figure that `evaluate` and the report put first."""

    name: str
    value: str
    note: str = ""


class Target(BaseModel, ABC):
    """The fields of a subclass are what it learned from the training labels. They are saved in the model file.

    Three forms of an answer occur: the network's *outputs*, such as logits; their *activations*, such as
    probabilities; and the *predictions* that users get, such as class names. Axis 1 is always that of the outputs.
    """

    task: ClassVar[str]
    """The name that `orbitpool train --task` knows this target by."""
    activation_name: ClassVar[str] = "predictions"
    """What the output of an ONNX file is called."""
    categorical: ClassVar[bool] = False
    """Whether labels are classes. If so, a table with an empty label or a column of measurements is refused."""

    @property
    @abstractmethod
    def outputs(self) -> int:
        """How many numbers the network gives for one image or pixel."""

    @abstractmethod
    def activation(self, outputs: Tensor) -> Tensor:
        """From outputs to activations of the same shape. It is exported to ONNX, so it must use torch alone."""

    def description(self) -> dict[str, Any]:
        """Facts for `orbitpool info` and an ONNX file's metadata, such as `classes` and their `counts`."""
        return {}

    def headlines(self, scores: Scores) -> list[Headline]:
        """By default, every score that is a single float."""
        return [Headline(name, f"{value:.4g}") for name, value in scores.items() if type(value) is float]

    def breakdown(self, scores: Scores) -> TextTable:
        """The scores of each class or output, if there are any."""
        return []

    def training_summary(self) -> TextTable:
        """What `orbitpool train` shows of the labels."""
        return []

    def main_activation(self, activations: np.ndarray) -> tuple[np.ndarray, str]:
        """From (copy, output) for turned copies of one image, the curve that the report plots, and its label."""
        return activations[:, 0], "first output"


class DenseTarget(Target):
    """A target with an answer for each pixel. Its encoded labels are one (..., height, width) tensor an image."""

    ends_in_vector: ClassVar[bool] = False
    """Whether the last two channels, of the outputs and of the labels, are a direction: rightward and downward."""

    @abstractmethod
    def strata(self, labels: Tensor) -> list[Tensor]:
        """For each kind of pixel that training crops should be centred on, where one image has it."""

    @abstractmethod
    def as_channels(self, labels: Tensor) -> Tensor:
        """From (batch, ..., height, width) labels to (batch, channel, height, width), which may be interpolated."""

    @abstractmethod
    def loss(self, outputs: Tensor, channels: Tensor) -> Tensor:
        """The loss of a batch, against the result of `as_channels` after augmentation."""
