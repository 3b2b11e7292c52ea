"""Estimators with an answer for each pixel. They predict a large image in tiles that join without a seam."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from orbitpool.data.preprocessing import Scaling
from orbitpool.errors import InputError
from orbitpool.estimators.fitted import FittedPredictor
from orbitpool.estimators.predictor import Predictor
from orbitpool.io.images.sources import ImageInput, Images
from orbitpool.nn.models import DenseNetwork
from orbitpool.runtime.progress import progress
from orbitpool.training.dense.pipeline import UNetSpec
from orbitpool.transforms import TransformSet
from orbitpool.transforms.tiles import Tile, tiles
from orbitpool.transforms.warps import Fill

TILE = 1024  # Its halo adds a third to the work; larger tiles fall out of the cache and gain nothing.


class FittedDense(FittedPredictor):
    scaling: Scaling
    trunk: UNetSpec


class DensePredictor(Predictor):
    dense = True
    fitted_: FittedDense
    network_: DenseNetwork
    tile_size: int | None

    def _build_network(self) -> nn.Module:
        return self.fitted_.trunk.build(self.fitted_.pixels.channels, self.target_.outputs, self._stored_transforms())

    @property
    def transforms_(self) -> TransformSet:
        return self.network_.pool.transforms

    @property
    def preprocessing_(self) -> Scaling:
        return self.fitted_.scaling

    @property
    def fill_(self) -> Fill:
        return "reflect"

    @property
    def export_size_(self) -> tuple[int, int] | None:
        """Resampling off the pixel grid needs a fixed size."""
        return None if all(self.transforms_.exact) else self.fitted_.shape or (256, 256)

    def planes(self, images: Images) -> Images:
        return images.each_slice()

    def tiles(self, height: int, width: int, size: int | None = None) -> Iterator[Tile]:
        """Tiles of `size` or `tile_size`. By default, the whole image up to two megapixels, and else even tiles."""
        pool, size = self.network_.pool, size or self.tile_size
        if size is not None and (size < 1 or pool.reach is None):
            raise InputError(
                f"tile_size={size} can't be used: it must be positive, and a custom function needs whole images."
            )
        if size is None:
            whole = pool.reach is None or height * width <= 2 * TILE**2
            side = max(height, width)
            size = side if whole else math.ceil(side / math.ceil(side / TILE))
        return tiles(height, width, size, pool.reach or 0, pool.stride)

    def predict_tile(self, raw: np.ndarray, tile: Tile) -> Tensor:
        """A tile's (height, width, output) activations, from the conformed pixels of `tile.read`."""
        with self.predicting() as device:
            pixels = torch.from_numpy(raw).permute(2, 0, 1)[None].to(device)
            outputs = self.network_(self.fitted_.scaling(pixels), tile.margins)
            return self.target_.activation(outputs[:, :, *tile.keep].contiguous())[0].permute(1, 2, 0).cpu()

    def _fill(self, result: np.ndarray, planes: Iterable[np.ndarray], finish: Callable[[Tensor], Tensor]) -> np.ndarray:
        """Write `finish` of each conformed plane's activations into `result`, a tile at a time."""
        with progress("Predicting", math.prod(result.shape[:3])) as advance:
            for raw, out in zip(planes, result, strict=True):
                for tile in self.tiles(*raw.shape[:2]):
                    out[tile.write] = found = finish(self.predict_tile(raw[tile.read], tile)).numpy()
                    advance(math.prod(found.shape[:2]))
        return result

    def _conformed(self, slices: np.ndarray, name: str) -> Iterator[np.ndarray]:
        return (self.fitted_.pixels.conform(plane, name) for plane in slices)

    def _activations(self, planes: Iterable[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
        return self._fill(np.empty((*shape, self.target_.outputs), np.float32), planes, lambda found: found)

    def stack_activations(self, slices: np.ndarray, name: str) -> np.ndarray:
        """(slice, height, width, output), from (slice, height, width, channel) as it was read from the image `name`."""
        return self._activations(self._conformed(slices, name), slices.shape[:3])

    def conformed_activations(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [self._activations([array.astype(np.float32)], (1, *array.shape[:2]))[0] for array in arrays]

    def _for_each_image(
        self, X: ImageInput, predict: Callable[[np.ndarray, str], np.ndarray]
    ) -> np.ndarray | list[np.ndarray]:
        """`predict(slices, name)` of each image: stacked if X is one array, and else in a list."""
        images, results = self.as_images(X), []
        with self.working(), progress("Predicting", len(images)) as advance:
            for index in range(len(images)):
                stack = predict(images.slices(index), images.name(index))
                results.append(stack[0] if len(stack) == 1 else stack)
                advance(1)
        return np.stack(results) if getattr(X, "ndim", 0) > 2 else results
