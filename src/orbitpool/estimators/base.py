"""What every estimator shares: taking images in, starting a run, saving and restoring."""

import copy
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pydantic import BaseModel, Field
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import nn

from orbitpool.errors import InputError, check_choice
from orbitpool.io.atomic import PathLike
from orbitpool.io.digests import digest_of
from orbitpool.io.model_file import Header, write_model
from orbitpool.io.pixels import PixelFormat
from orbitpool.io.sources import Images, Projection
from orbitpool.training.checkpoints import Checkpoints
from orbitpool.training.devices import full_precision, pick_device, seeded
from orbitpool.training.run import Run, processes, rank
from orbitpool.transforms import TransformSet, flips, rotations
from orbitpool.transforms.members import Custom
from orbitpool.transforms.records import to_record
from orbitpool.version import VERSION

# These settings may change after a fit.
READING = "channels", "channel_axis", "projection", "image_shape", "tile_size", "background", "flip_masks"
LOCAL = "device", "verbose", "n_jobs", "memory"  # Settings of the machine at hand, not of the model.
MOST_FINGERPRINTS = 500_000  # 9 MB of metadata.


class Provenance(BaseModel):
    seed: int
    images: int
    processes: int
    versions: dict[str, str]


class Fitted(BaseModel):
    """What an estimator learned, apart from the network's tensors."""

    pixels: PixelFormat
    provenance: Provenance
    shape: tuple[int, int] | None
    """The training images' height and width, if they all had the same."""
    curve: list[float] = []


class FittedPooling(Fitted):
    transforms: dict[str, Any] = Field(repr=False)
    """The set Φ that training used, so that a later default can't change the model."""
    seen: list[int] = Field([], repr=False)
    """The training images' fingerprints, by which evaluation recognises them."""


def remembered(*fingerprints: list[int]) -> list[int]:
    """As many distinct fingerprints as the model file has room for."""
    return sorted(set().union(*fingerprints))[:MOST_FINGERPRINTS]


def default_transforms(given: TransformSet | None) -> TransformSet:
    if given is not None and not isinstance(given, TransformSet):
        raise InputError(f"transforms must be a set such as rotations(8) * flips(), not {given!r}.")
    return rotations(4) * flips() if given is None else given


def _plain(value: Any) -> Any:
    """A constructor argument as JSON."""
    if isinstance(value, TransformSet):
        return {"transforms": to_record(value)}
    if isinstance(value, nn.Module):
        return {"module": type(value).__name__}
    if isinstance(value, np.random.RandomState):
        return None  # The seed drawn from it is in the provenance.
    return np.asarray(value).tolist() if isinstance(value, np.generic | np.ndarray | tuple | list | range) else value


class Estimator(BaseEstimator):
    """A fitted estimator is its settings, `fitted_`, and `network_`, which `_network` builds from those two."""

    kind: ClassVar[Any]
    Learned: ClassVar[type[Fitted]]
    fitted_: Any
    network_: Any
    channels: Any
    channel_axis: int | str | None
    device: str
    random_state: Any
    verbose: bool

    def _network(self) -> nn.Module:
        raise NotImplementedError

    def _restore(self, fitted: dict[str, Any]) -> None:
        """From a model file's header, with the network's tensors still to be loaded."""
        self.fitted_ = self.Learned(**fitted)
        self.network_ = self._network().eval()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.two_d_array = getattr(self, "image_shape", None) is not None
        return tags

    def _images(self, X: Any, *, fitting: bool = False) -> Images:
        if not fitting:
            check_is_fitted(self)
        if isinstance(X, Images):
            return X
        shape, projection = getattr(self, "image_shape", None), getattr(self, "projection", None)
        check_choice("projection", projection or "max", Projection)
        if shape is not None and _is_table(X):
            X = validate_data(self, X, reset=fitting)
            try:
                X = X.reshape(len(X), *shape)
            except ValueError:
                raise InputError(f"Rows of {X.shape[1]} values aren't images of image_shape={shape}.") from None
        grey = not fitting and self.fitted_.pixels.channels == 1
        return Images(
            X, channels=self.channels, channel_axis=self.channel_axis, projection=projection, keep=fitting, grey=grey
        )

    def _settings(self) -> dict[str, Any]:
        return {name: _plain(value) for name, value in self.get_params(deep=False).items() if name not in LOCAL}

    def _own_code(self) -> list[str]:
        """What the settings hold only by name: a user's module with its weights, and a user's functions."""
        found = []
        for value in self.get_params(deep=False).values():
            if isinstance(value, nn.Module):
                found.append(digest_of([type(part).__name__ for part in value.modules()], _arrays(value)))
            elif isinstance(value, TransformSet):
                found += [step.source for member in value for step in member.steps if isinstance(step, Custom)]
        return found

    @contextmanager
    def _run(self, checkpoints: PathLike | Checkpoints | None, images: str = "", *targets: np.ndarray) -> Iterator[Run]:
        """Seed everything for one fit. The `images`' digest and the `targets` identify it to its checkpoints."""
        given = self.random_state
        if checkpoints is not None and not isinstance(given, int | np.integer):
            raise InputError("A fit can only be resumed with the same seed: with checkpoints, set random_state.")
        seed = [int(given) if isinstance(given, int | np.integer) else int(check_random_state(given).randint(2**31))]
        if processes() > 1:
            torch.distributed.broadcast_object_list(seed)
        if checkpoints is not None:
            checkpoints = checkpoints if isinstance(checkpoints, Checkpoints) else Checkpoints(Path(checkpoints))
            about = [self._settings(), self._own_code(), seed, VERSION, images]
            identity = digest_of(about, {str(number): array for number, array in enumerate(targets)})
            (checkpoints := replace(checkpoints, identity=identity[:16])).check()
        run = Run(seed[0], pick_device(self.device), self.verbose and not rank(), checkpoints)
        with seeded(run.seed, run.device):
            yield run
        self._fitted_settings = self._settings()  # A later `set_params` must not change what is saved.

    @staticmethod
    def _provenance(run: Run, images: int) -> Provenance:
        versions = {"orbitpool": VERSION, "torch": torch.__version__, "python": platform.python_version()}
        return Provenance(seed=run.seed, images=images, processes=processes(), versions=versions)

    def _place(self) -> torch.device:
        return next(chain(self.network_.parameters(), self.network_.buffers())).device

    @contextmanager
    def _predicting(self) -> Iterator[torch.device]:
        device, now = pick_device(self.device), self._place()
        if now.type != device.type or device.index not in (None, now.index):
            self.network_.to(device)
        with full_precision(device):
            yield device

    def _on_conformed(self) -> Self:
        """A silent twin for arrays that are in the training images' channels and units already."""
        twin = object.__new__(type(self))
        fitted = self.fitted_.model_copy(update={"pixels": self.fitted_.pixels.unscaled()})
        twin.__dict__ = dict(vars(self), fitted_=fitted, verbose=False, channels=None)
        return twin

    @contextmanager
    def silenced(self) -> Iterator[None]:
        """No progress bars within the block."""
        verbose, self.verbose = self.verbose, False
        try:
            yield
        finally:
            self.verbose = verbose

    def __getstate__(self) -> Any:
        state = super().__getstate__()
        if hasattr(self, "network_") and self._place().type != "cpu":  # The pickle must open without a GPU.
            return state | {"network_": copy.deepcopy(self.network_).cpu()}
        return state

    def save(self, path: PathLike) -> None:
        """Write one safetensors file that `orbitpool.load` opens. An existing file is replaced atomically."""
        check_is_fitted(self)
        write_model(path, self._header(), _arrays(self.network_))

    def digest(self) -> str:
        """A checksum of everything that decides the model's answers."""
        header = self._header()
        header.settings.pop("tile_size", None)
        return digest_of(header.model_dump(mode="json"), _arrays(self.network_))

    def _header(self) -> Header:
        return Header(
            kind=self.kind,
            settings=self._fitted_settings | self._changeable(),
            fitted=self.fitted_.model_dump(mode="json"),
        )

    def _changeable(self) -> dict[str, Any]:
        return {name: value for name, value in self._settings().items() if name in READING}


def _arrays(network: nn.Module) -> dict[str, np.ndarray]:
    return {key: value.cpu().contiguous().numpy() for key, value in network.state_dict().items()}


def _is_table(X: Any) -> bool:
    """Whether X is anything but a sequence of images or paths."""
    if hasattr(X, "ndim") or not isinstance(X, list | tuple):
        array = X if hasattr(X, "ndim") else np.asarray(X)
        return array.ndim == 2 or (array.ndim < 2 and np.asarray(array).dtype.kind not in "OU")
    return not X or (isinstance(X[0], list | tuple | np.ndarray) and np.ndim(X[0]) == 1)
