"""How large the training objects are, and what follows from that for the network and for decoding."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel, Field
from scipy import ndimage

# The diameters, in pixels, that the network handles as they are. It sees about 170 pixels across, at half resolution.
SMALLEST_DIAMETER, LARGEST_DIAMETER, LARGEST_LENGTH = 14, 44, 170


class ObjectSizes(BaseModel, frozen=True):
    count: int
    usual_area: float = Field(gt=0)
    small_area: float
    """All but a fiftieth of the objects are larger."""
    length: float = Field(gt=0)
    """All but a twentieth of the objects fit in a square of this side."""

    @classmethod
    def of(cls, planes: Sequence[np.ndarray]) -> Self:
        """From label images that hold at least one object."""
        areas, lengths = [], []
        for plane in planes:
            for number, box in enumerate(ndimage.find_objects(plane.clip(min=0)), 1):
                if box is not None:
                    areas.append((plane[box] == number).sum())
                    lengths.append(max(plane[box].shape))
        small, usual = np.quantile(areas, [0.02, 0.5])
        return cls(count=len(areas), usual_area=usual, small_area=small, length=np.quantile(lengths, 0.95))

    @property
    def diameter(self) -> float:
        """That of a disc with the usual area."""
        return 2 * (self.usual_area / np.pi) ** 0.5

    @property
    def scale(self) -> float:
        """The magnification at which the network sees the images."""
        wanted = min(np.clip(self.diameter, SMALLEST_DIAMETER, LARGEST_DIAMETER) / self.diameter, 2)
        return round(float(min(wanted, LARGEST_LENGTH / self.length)), 3)
