"""What a backbone decides before training: which trunks there are, at what resolution, and how each one trains.

The amount of work depends on the effort and the size of the data, never on the clock, so that a seed gives the same
model every time.
"""

from dataclasses import dataclass

from pydantic import BaseModel, Field

from orbitpool.data.augmentation import Jitter
from orbitpool.data.preprocessing import Framing

MAX_SIZE = 1024


class TrunkSpec(BaseModel, frozen=True, extra="allow"):
    """Enough to build a trunk again. It is saved in the model file, with any fields that a backbone adds."""

    name: str
    """The name of the backbone that builds it."""
    size: int = Field(gt=0, le=MAX_SIZE)
    """The side, in pixels, that the trunk works at."""
    frozen: bool = False


@dataclass(frozen=True)
class TrunkSchedule:
    """How one trunk trains. With no steps, only a head is fitted on it."""

    trunk: TrunkSpec
    steps: int = 0
    batch: int = 32
    learning_rate: float = 0.0
    from_scratch: bool = False
    """If true, train with Muon, first on one copy and then on a few pooled ones. If false, with Adam on one copy."""
    pools_angles_itself: bool = False
    """Whether the trunk is invariant to quarter turns already, so that one copy is enough throughout."""
    coarse_share: float = 0.0
    """The share of a pretrained convolutional trunk's steps that come first, at a lower resolution."""
    cost: float = 1.0
    """The time that one copy takes in prediction, in milliseconds on two cores. A cascade's stages are chosen by it."""


@dataclass(frozen=True)
class TrainingPlan:
    """How the images are framed and augmented, and the schedule of each trunk."""

    framing: Framing
    schedules: list[TrunkSchedule]
    jitter: Jitter
    head_copies: int = 2**21
    """The head is fitted on as many images as give this many copies under Φ."""
    first_head_images: int = 2**31
    """A trunk that goes on training after validation gets its first head, which is then dropped, from this many."""
    zooms: tuple[float, ...] = ()
    """The heads learn to give the same outputs for images that are magnified by these factors."""
    finishing: bool = True
    """Whether the trunks end by learning from the validation images too. If not, later heads can be scored on those."""
    cascade: bool = False
    """Whether the model is a `Cascade`. Its framing must then be exact."""
