"""`PatchCodes`."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from torch import Tensor, nn

from orbitpool.errors import InputError
from orbitpool.estimators.classifying import FittedFraming, FramedEstimator
from orbitpool.io.sources import Images, Projection
from orbitpool.nn.patches import PatchEncoder
from orbitpool.training.dictionary import learn_dictionary, sample_patches
from orbitpool.training.inputs import Framing, tensors
from orbitpool.training.survey import Survey, survey
from orbitpool.training.torch_state import torch_defaults
from orbitpool.transforms.members import Turn


def patch_framing(
    data: Survey, images: Images, patch: int, size: int, oblong: tuple[int, int] | None = None
) -> Framing:
    """Pixels on the 0-255 scale that the constants assume; other depths get the spread of 8-bit photographs."""
    if (small := data.shapes.min(1) < patch).any():
        index = int(small.argmax())
        height, width = data.shapes[index]
        raise InputError(
            f"{images.name(index)} is {height} × {width}, smaller than a patch. Lower patch_size from {patch}."
        )
    deviation = [1.0 if data.pixels.depth == 8 else value / 64 for value in data.deviation]
    mean = [0.0 if data.pixels.depth == 8 or data.pixels.channels == 3 else value for value in data.mean]
    return Framing(size=size, span=size, fill=data.fill, mean=mean, deviation=deviation, oblong=oblong)


class _FlatCodes(nn.Module):
    def __init__(self, encoder: PatchEncoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, images: Tensor) -> Tensor:
        return self.encoder(images).flatten(1)

    features = forward


class PatchCodes(FramedEstimator):
    """Whitened patches, a k-means dictionary and triangle codes, summed over cells.

    `transform` gives one row an image, in the order (cell row, cell column, code). Images are read and encoded
    a few at a time. If their sizes differ, each is fitted whole into one frame.

    Parameters
    ----------
    patch_size, stride
        In pixels.
    cell_size
        The side of a pre-pooling cell, in patches; 1 keeps every patch's code.

    Attributes
    ----------
    centroids_, mean_, whitening_
        A normalised patch p, flattened as (row, column, channel), is compared with the centroids as
        (p − mean_) @ whitening_.
    """

    kind = "PatchCodes"
    Learned = FittedFraming

    def __init__(
        self,
        n_codes: int = 1600,
        *,
        patch_size: int = 6,
        stride: int = 1,
        cell_size: int = 3,
        image_shape: tuple[int, ...] | None = None,
        channels: Sequence[int] | None = None,
        channel_axis: int | str | None = None,
        projection: Projection | None = None,
        device: str = "auto",
        random_state: int | np.random.RandomState | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_codes = n_codes
        self.patch_size = patch_size
        self.stride = stride
        self.cell_size = cell_size
        self.image_shape = image_shape
        self.channels = channels
        self.channel_axis = channel_axis
        self.projection = projection
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def _encoder(self, channels: int) -> PatchEncoder:
        return PatchEncoder(self.n_codes, channels, self.patch_size, self.stride, self.cell_size)

    def _network(self) -> nn.Module:
        return _FlatCodes(self._encoder(self.fitted_.pixels.channels))

    @property
    def _n_features_out(self) -> int:
        encoder, framing = self.network_.encoder, self.fitted_.framing
        rows, columns = (len(encoder.spans(side)) for side in framing.oblong or (framing.size, framing.size))
        return rows * columns * len(encoder.centroids)

    @torch_defaults()
    def fit(self, X: Any, y: Any = None) -> Self:
        images = self._images(X, fitting=True)
        data = survey(images)
        encoder, shape = self._encoder(data.pixels.channels), data.common_shape
        framing = patch_framing(data, images, self.patch_size, max(shape) if shape else data.side, shape)
        with self._run(None) as run:
            batches = map(framing, tensors(images, data.pixels))
            patches = sample_patches(batches, len(images), self.patch_size, self.n_codes)
            learn_dictionary(encoder, patches, [Turn()], verbose=run.verbose)
        self.network_ = _FlatCodes(encoder)
        provenance = self._provenance(run, len(images))
        self.fitted_ = FittedFraming(pixels=data.pixels, provenance=provenance, framing=framing, shape=shape)
        return self

    @property
    def centroids_(self) -> np.ndarray:
        return self.network_.encoder.centroids.cpu().numpy()

    @property
    def mean_(self) -> np.ndarray:
        return self.network_.encoder.mean.cpu().numpy()

    @property
    def whitening_(self) -> np.ndarray:
        return self.network_.encoder.whitening.cpu().numpy()
