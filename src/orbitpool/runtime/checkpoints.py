"""The state of an interrupted training, kept in a folder: one file for each phase."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from orbitpool.errors import InputError
from orbitpool.io.models.tensor_file import DamagedFile, read_tensors, write_tensors


@dataclass(frozen=True)
class Checkpoints:
    """Saves and restores the checkpoints of one training."""

    folder: Path
    must_match: bool = True
    """Whether it is an error if the folder holds only the checkpoints of other images or settings."""
    identity: str = ""
    """A digest of the settings and the data. It is in each file's name, so trainings never disturb each other."""

    def check(self) -> None:
        """If `must_match` is set, refuse a folder whose checkpoints all belong to other trainings."""
        names = [path.name for path in self.folder.glob("phase-*.safetensors")]
        if self.must_match and names and not any(self.identity in name for name in names):
            raise InputError(
                f"{self.folder} comes from other images or settings. Repeat those, or start again without --resume "
                "(in Python, with another folder)."
            )

    def _path(self, phase: int) -> Path:
        return self.folder / f"phase-{phase}-{self.identity}.safetensors"

    def save(self, phase: int, done: int, network: nn.Module, optimisers: Sequence[Optimizer], losses: Tensor) -> None:
        tensors = {"losses": losses} | {f"network/{key}": value for key, value in network.state_dict().items()}
        for number, optimiser in enumerate(optimisers):
            for index, state in optimiser.state_dict()["state"].items():
                tensors |= {f"{number}/{index}/{name}": value for name, value in state.items()}
        arrays = {key: value.detach().cpu().contiguous().numpy() for key, value in tensors.items()}
        write_tensors(self._path(phase), {"done": done}, arrays)

    def restore(self, phase: int, network: nn.Module, optimisers: Sequence[Optimizer], losses: Tensor) -> int:
        """Load the phase's checkpoint, if there is an intact one. Returns the number of steps already done."""
        if not (path := self._path(phase)).exists():
            return 0
        try:
            metadata, arrays = read_tensors(path)
        except DamagedFile:
            warnings.warn(f"The checkpoint {path} is damaged, so that part of the training is repeated.", stacklevel=2)
            return 0
        saved = {key: torch.from_numpy(array) for key, array in arrays.items()}
        network.load_state_dict(_under("network/", saved))
        for number, optimiser in enumerate(optimisers):
            _restore_optimiser(optimiser, _under(f"{number}/", saved))
        losses.copy_(saved["losses"])
        return metadata["done"]


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}


def _restore_optimiser(optimiser: Optimizer, saved: dict[str, Tensor]) -> None:
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    state: dict[int, dict[str, Tensor]] = {}
    for key, value in saved.items():
        index, name = key.split("/")
        parameter = parameters[int(index)]
        # Fused Adam walks a weight and its moments through memory together, so they need one layout.
        restored = value if name == "step" else torch.empty_like(parameter).copy_(value)
        state.setdefault(int(index), {})[name] = restored
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
