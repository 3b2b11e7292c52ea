"""The circumstances of one training: seed, device, fellow processes, and checkpoints."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
import torch.distributed as dist
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.optim import Optimizer

from orbitpool.errors import InputError
from orbitpool.io.atomic import replacing

CHECKPOINT_SECONDS = 15


def rank() -> int:
    return dist.get_rank() if dist.is_available() and dist.is_initialized() else 0


def processes() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def own_share(count: int) -> range:
    return range(count * rank() // processes(), count * (rank() + 1) // processes())


def gathered(parts: list[Tensor]) -> list[Tensor]:
    """Every process's parts, in their order."""
    lists = [parts] * processes()
    if len(lists) > 1:
        dist.all_gather_object(lists, parts)
    return [part for found in lists for part in found]


@dataclass
class Run:
    """A training is a fixed sequence of phases, each one call of the loop.

    A resumed run goes through the same sequence, and each phase takes up what its checkpoint holds. Every
    step seeds itself, so a checkpoint needs no random state.
    """

    seed: int
    device: torch.device
    verbose: bool = False
    checkpoints: Path | None = None
    identity: str = ""
    """A digest of the settings and the data: another run's checkpoints are refused."""
    phase: int = 0
    saved: float = field(default_factory=time.monotonic)

    def for_worker(self, number: int = 0) -> "Run":
        """The same for a joblib task: silent, without checkpoints, and with a seed of its own."""
        return replace(self, seed=(self.seed + number) % 2**31, verbose=False, checkpoints=None)

    def _path(self) -> Path | None:
        return self.checkpoints and self.checkpoints / f"phase-{self.phase}.safetensors"

    def begin(self, network: nn.Module, optimisers: Sequence[Optimizer], losses: Tensor) -> int:
        """Start the next phase, from its checkpoint if there is one. Returns the steps already done."""
        self.phase += 1
        if not (path := self._path()) or not path.exists():
            return 0
        try:
            with safe_open(path, "pt") as file:
                about, saved = file.metadata(), {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        except SafetensorError as error:
            raise InputError(f"The checkpoint {path} is damaged. Delete it, or train without --resume.") from error
        if about["identity"] != self.identity:
            raise InputError(f"{self.checkpoints} comes from other images or settings. Train without --resume.")
        network.load_state_dict({key[8:]: value for key, value in saved.items() if key.startswith("network/")})
        for number, optimiser in enumerate(optimisers):
            state: dict[int, dict[str, Tensor]] = {}
            for owner, index, name in (key.split("/") for key in saved if key.startswith(f"{number}/")):
                state.setdefault(int(index), {})[name] = saved[f"{owner}/{index}/{name}"]
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
        losses.copy_(saved["losses"])
        return int(about["done"])

    def keep(self, network: nn.Module, optimisers: Sequence[Optimizer], losses: Tensor, done: int) -> None:
        """Write a checkpoint if the phase has ended or the last one is old."""
        ended = done == len(losses)
        if not (path := self._path()) or rank() or not (ended or time.monotonic() - self.saved > CHECKPOINT_SECONDS):
            return
        tensors = {"losses": losses} | {f"network/{key}": value for key, value in network.state_dict().items()}
        for number, optimiser in enumerate([] if ended else optimisers):
            for index, state in optimiser.state_dict()["state"].items():
                tensors |= {f"{number}/{index}/{name}": value for name, value in state.items()}
        copies = {
            key: value.detach().cpu().clone(memory_format=torch.contiguous_format) for key, value in tensors.items()
        }
        with replacing(path) as partial:
            save_file(copies, partial, {"identity": self.identity, "done": str(done)})
        self.saved = time.monotonic()
