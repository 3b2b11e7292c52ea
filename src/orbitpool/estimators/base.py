"""What every estimator shares: taking images in, starting a training, saving and restoring."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import nn

from orbitpool.errors import InputError, check_choice
from orbitpool.estimators.fitted import Fitted
from orbitpool.estimators.own_code import own_code
from orbitpool.estimators.settings import CHANGEABLE, state_arrays, stored_settings
from orbitpool.io.atomic import PathLike
from orbitpool.io.digests import digest_of
from orbitpool.io.images.sources import ImageInput, Images, Projection
from orbitpool.io.models.model_file import Header, write_model
from orbitpool.runtime.checkpoints import Checkpoints
from orbitpool.runtime.devices import full_precision, pick_device
from orbitpool.runtime.processes import gathered, rank
from orbitpool.runtime.progress_bars import progress_bars
from orbitpool.runtime.run import Run
from orbitpool.runtime.seeding import seeded
from orbitpool.runtime.torch_state import torch_defaults
from orbitpool.training.memory import Memory
from orbitpool.version import VERSION

MEMORY = "memory."  # In a model file, the names of a `Memory`'s arrays start with this.
ESTIMATORS: dict[str, type["Estimator"]] = {}
"""Every class that defines a `kind`, by that kind."""


class Estimator(BaseEstimator, ABC):
    """A fitted estimator is its settings, `fitted_`, and `network_`, which `_build_network` makes from those two."""

    kind: ClassVar[str]
    """The name by which a model file says which class opens it."""
    fitted_type: ClassVar[type[Fitted]]
    fitted_: Fitted
    network_: nn.Module
    memory_: Memory | None = None
    """What it remembers of its training images. It has no part in the answers."""
    channels: Sequence[int] | None
    channel_axis: int | str | None
    device: str
    random_state: int | np.random.RandomState | None
    verbose: bool
    files: tuple[Path, ...] = ()
    """The file that the model was loaded from, if any. No result may be written over it."""

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        if "kind" in vars(cls):
            ESTIMATORS[cls.kind] = cls

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.two_d_array = getattr(self, "image_shape", None) is not None
        return tags

    def as_images(self, X: ImageInput, *, fitting: bool = False) -> Images:
        """`X` as a lazy sequence of images, read under this estimator's `channels`, `projection` and the like."""
        if not fitting:
            check_is_fitted(self)
        if isinstance(X, Images):
            return X
        shape, projection = getattr(self, "image_shape", None), getattr(self, "projection", None)
        check_choice("projection", projection or "max", Projection)
        if shape is not None and _holds_flat_rows(X):
            rows = validate_data(self, X, reset=fitting)
            try:
                X = rows.reshape(len(rows), *shape)
            except ValueError:
                raise InputError(f"Rows of {rows.shape[1]} values aren't images of image_shape={shape}.") from None
        grey = not fitting and self.fitted_.pixels.channels == 1
        return Images(
            X, channels=self.channels, channel_axis=self.channel_axis, projection=projection, keep=fitting, grey=grey
        )

    @contextmanager
    def working(self) -> Iterator[None]:
        """Around any long operation: torch has its default settings, and `verbose` draws progress bars."""
        with torch_defaults(), progress_bars(self.verbose and not rank()):
            yield

    @contextmanager
    def predicting(self) -> Iterator[torch.device]:
        """Around any use of `network_`: it is on the device that this yields, in full precision, without gradients."""
        device, now = pick_device(self.device), self._network_device()
        if now.type != device.type or device.index not in (None, now.index):
            self.network_.to(device)
        with full_precision(device):
            yield device

    @contextmanager
    def _training(
        self, checkpoints: PathLike | Checkpoints | None, digest: str = "", *labels: np.ndarray
    ) -> Iterator[Run]:
        """Seed everything for one fit. The images' `digest` and the `labels` identify it to its checkpoints."""
        given, settings = self.random_state, self.get_params(deep=False)
        if checkpoints is not None and not isinstance(given, int | np.integer):
            raise InputError("A fit can only be resumed with the same seed: with checkpoints, set random_state.")
        seed = int(given) if isinstance(given, int | np.integer) else int(check_random_state(given).randint(2**31))
        seed = gathered([seed])[0]  # All processes take the first one's.
        if checkpoints is not None:
            checkpoints = checkpoints if isinstance(checkpoints, Checkpoints) else Checkpoints(Path(checkpoints))
            about = [stored_settings(settings), own_code(settings), seed, VERSION, digest]
            identity = digest_of(about, {str(number): array for number, array in enumerate(labels)})
            (checkpoints := replace(checkpoints, identity=identity[:16])).check()
        run = Run(seed, pick_device(self.device), checkpoints)
        with seeded(run.seed, run.device):
            yield run
        self._fitted_settings = stored_settings(settings)  # A later `set_params` must not change what is saved.

    def _network_device(self) -> torch.device:
        return next(chain(self.network_.parameters(), self.network_.buffers())).device

    def __getstate__(self) -> dict[str, object]:
        state = super().__getstate__()
        if hasattr(self, "network_") and self._network_device().type != "cpu":  # The pickle must open without a GPU.
            return state | {"network_": copy.deepcopy(self.network_).cpu()}
        return state

    def header(self) -> Header:
        """Everything in the model's file but the tensors."""
        check_is_fitted(self)
        changeable = {name: value for name, value in self.get_params(deep=False).items() if name in CHANGEABLE}
        settings = self._fitted_settings | stored_settings(changeable)
        return Header(kind=self.kind, settings=settings, fitted=self.fitted_.model_dump(mode="json"))

    def digest(self) -> str:
        """A checksum of everything that decides the model's answers."""
        header = self.header()
        header.settings.pop("tile_size", None)
        return digest_of(header.model_dump(mode="json"), state_arrays(self.network_))

    def save(self, path: PathLike) -> None:
        """Write one safetensors file that `orbitpool.load` opens. An existing file is replaced atomically."""
        remembered = {MEMORY + name: array for name, array in self.memory_.arrays.items()} if self.memory_ else {}
        write_model(path, self.header(), state_arrays(self.network_) | remembered)

    @abstractmethod
    def _build_network(self) -> nn.Module:
        """From the settings and `fitted_`, with untrained weights."""

    def _parse_fitted(self, stored: dict[str, Any]) -> Fitted:
        return self.fitted_type.model_validate(stored)

    def restore(self, header: Header, arrays: dict[str, np.ndarray]) -> Self:
        """Become the fitted model of a file. This estimator must have been made with the file's settings."""
        self.fitted_, self._fitted_settings = self._parse_fitted(header.fitted), header.settings
        with torch.random.fork_rng([]), torch_defaults():
            self.network_ = self._build_network().eval()
            state = {name: torch.from_numpy(array) for name, array in arrays.items() if not name.startswith(MEMORY)}
            self.network_.load_state_dict(state)
        if remembered := {name.removeprefix(MEMORY): array for name, array in arrays.items() if name not in state}:
            self.memory_ = Memory(remembered)
        return self


def _holds_flat_rows(X: ImageInput) -> bool:
    """Whether X is anything but a sequence of images or paths."""
    if isinstance(X, list | tuple):
        return not X or (isinstance(X[0], list | tuple | np.ndarray) and np.ndim(X[0]) == 1)
    axes = X.ndim if hasattr(X, "ndim") else np.asarray(X).ndim
    return axes == 2 or (axes < 2 and np.asarray(X).dtype.kind not in "OU")
