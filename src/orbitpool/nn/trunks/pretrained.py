"""A timm model as a trunk: several of its layers, each pooled over space."""

import inspect
from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from orbitpool.errors import InputError, first_line
from orbitpool.nn.regions import RegionPool
from orbitpool.nn.trunks.faster_layers import SumsAndMaxima, use_faster_layers
from orbitpool.nn.trunks.timm_models import create_model
from orbitpool.transforms.framing import rescale

Regions = Literal["rings", "average", "learned"]
# How many layers give features. Middle ones suit images unlike photographs far better than the last one alone.
FEATURE_LAYERS = 4
MAX_TRIPLETS = 4  # A frozen model takes channels in groups of three, up to this many groups.


def _grid(side: int) -> int:
    """The side of the regions' grid for a map of this side: at most 8, and if possible a divisor of it."""
    return next((grid for grid in range(8, 3, -1) if side % grid == 0), min(side, 8))


class PretrainedTrunk(nn.Module):
    """Square, standardised images of any size → one vector.

    Parameters
    ----------
    size, zoom
        The image is magnified by `zoom` about its centre and brought to `size` pixels.
    frozen
        A frozen model can't learn to tell many channels apart, so it sees them three at a time.
    stages
        Use only the model's first so many stages.
    regions
        `"average"` is each channel's mean. `"rings"` is its mean in the centre and outside it, and its
        maximum. `"learned"` starts from those rings.
    """

    def __init__(
        self,
        name: str,
        channels: int,
        size: int,
        *,
        zoom: float = 1,
        frozen: bool = False,
        stages: int | None = None,
        regions: Regions = "rings",
        download: bool = True,
    ) -> None:
        super().__init__()
        self.triplets = channels in (1, 3) or (frozen and channels <= 3 * MAX_TRIPLETS)
        self.model, self.size = create_model(name, size, 3 if self.triplets else channels, download)
        self.working_pixels = self.size**2 * (-(-channels // 3) if self.triplets else 1)
        self.name, self.zoom, self.options = name, zoom, dict[str, Any]()
        if hasattr(self.model, "forward_intermediates"):
            count = len(self.model.feature_info[:stages])
            step = max(1, count // FEATURE_LAYERS)
            self.options = {
                "indices": list(range(count - 1, -1, -step))[:FEATURE_LAYERS][::-1],
                "intermediates_only": True,
            }
            if "return_prefix_tokens" in inspect.signature(self.model.forward_intermediates).parameters:
                self.options |= {
                    "norm": True,
                    "return_prefix_tokens": bool(getattr(self.model, "num_prefix_tokens", 0)),
                }
            if stages:
                self.options["stop_early"] = True
                self.model.prune_intermediate_layers(self.options["indices"])
        use_faster_layers(self.model)
        self.model.to(memory_format=torch.channels_last).eval().requires_grad_(not frozen)
        try:
            with torch.no_grad():
                maps = self._outputs(torch.zeros(1, channels, self.size, self.size))[0]
        except (RuntimeError, AssertionError) as error:
            raise InputError(
                f"{name} can't run on images of {self.size} pixels ({first_line(error)}). Change --image-size."
            ) from error
        self.map_shapes = [(m.shape[1], m.shape[2]) for m in maps]
        """The channels and the side of each layer that gives features."""
        self.pools = nn.ModuleList(
            RegionPool(m.shape[1], _grid(m.shape[2]), 2, "rings") for m in maps if regions != "average"
        )
        self.pools.requires_grad_(regions == "learned")
        self.frozen, self.regions = frozen, regions
        self._rings: dict[tuple[int, int], Tensor] = {}  # (region, pixel) weights, by layer and side.

    def train(self, mode: bool = True) -> Self:
        super().train(mode).model.train(mode and not self.frozen)
        return self

    def in_triplets(self, images: Tensor) -> Tensor:
        """For a model that takes three channels, each image's channels as one or more images of three."""
        channels = images.shape[1]
        if not self.triplets or channels == 3:
            return images
        return images[:, [k % channels for k in range(-(-channels // 3) * 3)]].reshape(-1, 3, *images.shape[2:])

    def _outputs(self, images: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Feature maps, and vectors: class tokens, or the output of a model that doesn't expose its layers."""
        images = self.in_triplets(images).contiguous(memory_format=torch.channels_last)
        if not self.options:
            return [], [self.model(images)]
        layers = self.model.forward_intermediates(images, **self.options)
        if self.options.get("return_prefix_tokens"):
            return [maps for maps, _ in layers], [tokens[:, 0] for _, tokens in layers]
        return layers, []

    def region_means(self, maps: Tensor, layer: int) -> Tensor:
        """(batch, channel × region) for the maps of one of the layers that give features."""
        side, grid = maps.shape[-1], _grid(maps.shape[-1])
        coarse = F.avg_pool2d(maps, side // grid) if side % grid == 0 else maps
        return self.pools[layer](coarse) / coarse.shape[-1] ** 2

    def region_weights(self, layer: int, side: int) -> Tensor:
        """(pixel, region, channel): the weights that `region_means` amounts to, which are its gradient."""
        channels = self.map_shapes[layer][0]
        with torch.enable_grad(), torch.autocast("cpu", enabled=False):
            maps = torch.zeros(2, channels, side, side, requires_grad=True)
            sums = self.region_means(maps, layer).view(2, channels, 2).diagonal(dim1=0, dim2=2)
            return torch.autograd.grad(sums.sum(), maps)[0].flatten(2).permute(2, 0, 1)

    def _pooled(self, maps: Tensor, layer: int) -> tuple[Tensor, Tensor]:
        if self.training and maps.is_cpu and self.regions == "rings" and not self.frozen:
            if (key := (layer, maps.shape[-1])) not in self._rings:  # They are fixed, and the same for every channel.
                self._rings[key] = self.region_weights(*key)[..., 0].T.contiguous()
            return SumsAndMaxima.apply(maps, self._rings[key])
        return self.region_means(maps, layer), F.max_pool2d(maps, maps.shape[2:]).flatten(1)

    def forward(self, images: Tensor) -> Tensor:
        return self.features_at(images, self.size)

    def features_at(self, images: Tensor, size: int) -> Tensor:
        """The features at a working size of this many pixels."""
        maps, vectors = self._outputs(rescale(images, size, size * self.zoom / images.shape[-1], "reflect"))
        for index, layer in enumerate(maps if self.pools else ()):
            vectors += self._pooled(layer, index)
        if not self.pools:
            vectors += [layer.mean((2, 3)) for layer in maps]
        return torch.cat(vectors, dim=1).reshape(images.shape[0], -1)


class CoarseTrunk(nn.Module):
    """A convolutional trunk at about two thirds of its working size, where a training step takes half the time."""

    def __init__(self, trunk: PretrainedTrunk) -> None:
        super().__init__()
        self.trunk, self.size = trunk, min(trunk.size, max(64, trunk.size * 2 // 3 // 16 * 16))
        self.working_pixels = self.size**2

    def forward(self, images: Tensor) -> Tensor:
        return self.trunk.features_at(images, self.size)
