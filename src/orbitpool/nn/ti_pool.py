"""TI-pooling (Laptev, Savinov, Buhmann and Pollefeys, 2016): g_k(x) = max over φ in Φ of f_k(φ(x))."""

from typing import Literal

import torch
from torch import Tensor, nn

from orbitpool.errors import check_choice
from orbitpool.nn import fusion
from orbitpool.nn.chunks import copies_at_once
from orbitpool.transforms import TransformSet
from orbitpool.transforms.warps import Fill

Reduce = Literal["max", "mean", "augment"]
TABLE_PIXELS = 2**18  # Over all members: 8 MB of table.


class TIPool(nn.Module):
    """The maximum of each of a trunk's features over transformed copies of the image.

    Each feature's gradient flows through the copy that won it. In a tie the earliest member of Φ wins.

    Parameters
    ----------
    trunk
        Maps (batch, channel, height, width) to (batch, feature). Put dropout after the pooling, not in here.
    transforms
        The set Φ.
    reduce
        `"max"` is TI-pooling; around a whole classifier it is the paper's MIL baseline. `"mean"` averages.
        `"augment"` is plain augmentation: one random member an image in training, the mean in evaluation.
    sample
        In training, use only this many members, drawn anew for each call. All of Φ gives higher maxima, so
        set it to None for the last steps.
    fill
        What a rotation or shift brings into the frame: the border's mean, or the image's reflection.
    """

    def __init__(
        self,
        trunk: nn.Module,
        transforms: TransformSet,
        *,
        reduce: Reduce = "max",
        sample: int | None = None,
        fill: Fill = "background",
    ) -> None:
        super().__init__()
        if not isinstance(transforms, TransformSet):
            raise TypeError(f"transforms must be a set such as rotations(8) * flips(), not {transforms!r}.")
        check_choice("reduce", reduce, Reduce)
        check_choice("fill", fill, Fill)
        self.trunk, self.transforms, self.reduce, self.sample, self.fill = trunk, transforms, reduce, sample, fill

    def extra_repr(self) -> str:
        return f"{self.transforms}, reduce={self.reduce!r}"

    def forward(self, images: Tensor) -> Tensor:
        """(batch, channel, height, width) → (batch, feature)."""
        members = self.transforms.sample(self.sample) if self.training and self.sample else self.transforms
        if self.training and self.reduce == "augment":
            return _features_by_shape(fusion.layers_of(self.trunk), members.one_each(images, fill=self.fill), False)
        return self._pool(images, members, maximum=self.reduce == "max")[0]

    @torch.no_grad()
    def winners(self, images: Tensor) -> Tensor:
        """(batch, feature): the index in `transforms` of the member at which each feature is largest."""
        return self._pool(images, self.transforms, maximum=True)[1].long()

    def _pool(self, images: Tensor, members: TransformSet, *, maximum: bool) -> tuple[Tensor, Tensor]:
        if images.ndim != 4 or not images.is_floating_point():
            raise ValueError(
                f"TIPool takes floats of (batch, channel, height, width), not {images.dtype} {tuple(images.shape)}."
            )
        layers = fusion.layers_of(self.trunk)
        body, closing = fusion.split_closing_linear(layers) if maximum else (layers, [])
        batch, count = images.shape[0], len(members)
        room = copies_at_once(self.trunk, images, batch * count, sparse_gradient=bool(closing))
        if room == batch * count:
            return self._reduce(body, closing, images, members, maximum)
        sets = [members] if room >= count else [members[first : first + room] for first in range(0, count, room)]
        results = []
        for chunk in images.split(max(1, room // count)):
            best, winners = self._reduce(body, closing, chunk, sets[0], maximum)
            for index, subset in enumerate(sets[1:], 1):
                values, won = self._reduce(body, closing, chunk, subset, maximum)
                if maximum:
                    higher = (values > best) | values.isnan()
                    best, winners = values.where(higher, best), (won.long() + index * room).where(higher, winners)
                else:
                    best = best.lerp(values, len(subset) / (index * room + len(subset)))
            results.append((best, winners))
        return torch.cat([best for best, _ in results]), torch.cat([winners for _, winners in results])

    def _reduce(
        self, body: list[nn.Module], closing: list[nn.Module], images: Tensor, members: TransformSet, maximum: bool
    ) -> tuple[Tensor, Tensor]:
        last = fusion.wants_channels_last(body, images)
        # Beside a pretrained trunk the copies cost nothing, and loading their kernel takes a third of a second.
        if _tabulated(images, members) and not hasattr(self.trunk, "working_pixels"):
            from orbitpool.kernels.copies import stacked_copies

            convolved = bool(body) and type(body[0]) is nn.Conv2d
            features = _features(body, stacked_copies(images, members, self.fill, last or convolved), last)
        else:
            features = _features_by_shape(body, members(images, fill=self.fill), last)
        features = features.view(len(members), images.shape[0], features.shape[1])
        return fusion.closing_maximum(closing, features) if maximum else (features.mean(0), features.new_empty(0))


def _tabulated(images: Tensor, members: TransformSet) -> bool:
    """Whether the one-pass kernel can make these copies."""
    if not (images.is_cpu and fusion.eager() and images.dtype == torch.float32 and members.built_in):
        return False
    height, width = images.shape[2:]
    return height == width and not images.requires_grad and 1 < len(members) <= TABLE_PIXELS // max(1, height * width)


def _features(layers: list[nn.Module], batch: Tensor, channels_last: bool) -> Tensor:
    output = fusion.run(layers, batch, channels_last)
    if not torch.is_tensor(output) or output.ndim != 2 or output.shape[0] != batch.shape[0]:
        got = tuple(output.shape) if torch.is_tensor(output) else type(output).__name__
        raise ValueError(
            f"TIPool needs one vector an image, but the trunk turned {tuple(batch.shape)} into {got}. "
            "End it with Flatten or global pooling; for feature maps use DenseTIPool."
        )
    return output


def _features_by_shape(layers: list[nn.Module], copies: list[Tensor], channels_last: bool) -> Tensor:
    """The trunk's output for all copies, in order. Copies of one shape share one call."""
    by_shape: dict[tuple[int, ...], list[int]] = {}
    for index, copy in enumerate(copies):
        by_shape.setdefault(tuple(copy.shape[2:]), []).append(index)
    parts: dict[int, Tensor] = {}
    layout = torch.channels_last if channels_last else torch.contiguous_format
    for indices in by_shape.values():
        output = _features(
            layers, torch.cat([copies[index] for index in indices]).contiguous(memory_format=layout), channels_last
        )
        if len(by_shape) == 1:
            return output
        parts.update(zip(indices, output.unflatten(0, (len(indices), -1)), strict=True))
    return torch.cat([parts[index] for index in range(len(copies))])
