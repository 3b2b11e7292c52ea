"""A model's rough features of many images, computed once and then kept for as long as its trunks stay the same."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from orbitpool.data.preprocessing import FLOAT16_LIMIT
from orbitpool.estimators.image_predictor import ImagePredictor
from orbitpool.estimators.settings import CHANGEABLE, state_arrays
from orbitpool.io.digests import digest_of
from orbitpool.io.feature_cache import FeatureCache, feature_cache
from orbitpool.io.images.contents import content_digests
from orbitpool.io.images.sources import Images
from orbitpool.nn.novelty import STATISTICS, appearance_of
from orbitpool.version import VERSION


def _identity(model: ImagePredictor, images: Images) -> str:
    """A digest of all that the features depend on. The heads, which an update changes, are not part of it."""
    header = model.header()
    fitted = {
        name: header.fitted.get(name) for name in ("pixels", "framing", "transforms", "trunks", "details", "parts")
    }
    settings = {name: value for name, value in header.settings.items() if name not in CHANGEABLE}
    reading = repr([images.channels, images.channel_axis, images.projection])
    return digest_of([VERSION, fitted, settings, reading], state_arrays(model.network_.pools))


@dataclass
class CachedFeatures:
    model: ImagePredictor
    images: Images
    cache: FeatureCache

    def __post_init__(self) -> None:
        self.digest = content_digests(self.images)

    def _describe(self, framed: Tensor) -> Tensor:
        columns = torch.cat([appearance_of(framed), self.model.network_.rough_features(framed)], dim=1)
        return columns.clamp(-FLOAT16_LIMIT, FLOAT16_LIMIT).half()

    def of(self, indices: Sequence[int], failed: dict[int, str]) -> tuple[list[int], Tensor, Tensor]:
        """The indices of the readable images, their appearance and their features. The others are noted in `failed`."""
        keys = dict(zip(indices, map(self.digest, indices), strict=True))
        rows = dict(zip(indices, self.cache.get(list(keys.values())), strict=True))
        if missing := [index for index, row in rows.items() if row is None]:
            reasons = dict[int, str]()
            found = self.model.map_framed(self._describe, self.images.part(missing), failed=reasons)
            failed |= {missing[place]: reason for place, reason in reasons.items()}
            new = dict(zip(np.delete(missing, list(reasons)).tolist(), map(np.ndarray.tobytes, found), strict=True))
            self.cache.put({keys[index]: row for index, row in new.items()})
            rows |= new
        readable = {index: row for index, row in rows.items() if row is not None}
        statistics = STATISTICS * self.model.fitted_.pixels.channels
        values = np.frombuffer(bytearray().join(readable.values()), np.float16)
        table = torch.from_numpy(values).view(len(readable), statistics + self.model.fitted_.features).float()
        return list(readable), table[:, :statistics], table[:, statistics:]


@contextmanager
def cached_features(model: ImagePredictor, images: Images) -> Iterator[CachedFeatures]:
    with feature_cache(_identity(model, images)) as cache:
        yield CachedFeatures(model, images, cache)
