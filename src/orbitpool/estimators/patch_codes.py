"""`PatchCodes`."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from torch import Tensor, nn

from orbitpool.data.preprocessing import raw_batches
from orbitpool.data.statistics import measure_dataset
from orbitpool.estimators.fitted import FittedFraming, Provenance
from orbitpool.estimators.framed import FramedEstimator
from orbitpool.io.images.sources import ImageInput, Projection
from orbitpool.nn.patches.encoder import PatchEncoder
from orbitpool.training.regions.dictionary import learn_dictionary, sample_patches
from orbitpool.training.regions.encoding import patch_framing
from orbitpool.transforms.members import Turn


class _FlatCodes(nn.Module):
    def __init__(self, encoder: PatchEncoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, images: Tensor) -> Tensor:
        return self.encoder(images).flatten(1)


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
    fitted_type = FittedFraming
    network_: _FlatCodes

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

    def _build_network(self) -> nn.Module:
        return _FlatCodes(self._encoder(self.fitted_.pixels.channels))

    @property
    def _n_features_out(self) -> int:
        encoder, framing = self.network_.encoder, self.fitted_.framing
        rows, columns = (len(encoder.spans(side)) for side in framing.oblong or (framing.size, framing.size))
        return rows * columns * len(encoder.centroids)

    def _batch_features(self, framed: Tensor) -> Tensor:
        return self.network_(framed)

    def fit(self, X: ImageInput, y: object = None) -> Self:
        with self.working():
            images = self.as_images(X, fitting=True)
            data = measure_dataset(images)
            encoder, shape = self._encoder(data.pixels.channels), data.common_shape
            framing = patch_framing(data, images, self.patch_size, max(shape) if shape else data.side, shape)
            with self._training(None) as run:
                batches = map(framing, raw_batches(images, data.pixels))
                learn_dictionary(encoder, sample_patches(batches, len(images), self.patch_size, self.n_codes), [Turn()])
        self.network_, provenance = _FlatCodes(encoder), Provenance.of(run, len(images))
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
