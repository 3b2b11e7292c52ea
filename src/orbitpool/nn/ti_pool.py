"""TI-pooling (Laptev, Savinov, Buhmann and Pollefeys, 2016): g_k(x) = max over φ in Φ of f_k(φ(x))."""

from typing import Literal

import torch
from torch import Tensor, nn

from orbitpool.errors import check_choice
from orbitpool.nn.execution.chunks import pool_in_chunks
from orbitpool.nn.execution.copies import Pooled, features_of_copies, features_of_each
from orbitpool.nn.execution.fusion import layers_of
from orbitpool.transforms import TransformSet
from orbitpool.transforms.warps import Fill

Reduce = Literal["max", "mean", "augment"]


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

    def _maximum(self, images: Tensor, members: TransformSet) -> Pooled:
        """The paper's equation 1: the maximum of f(φ(x)) over the members φ, for each feature on its own."""
        features = features_of_copies(self.trunk, images, members, self.fill)  # (transform, batch, feature)
        return features.max_over_copies()

    def _mean(self, images: Tensor, members: TransformSet) -> Pooled:
        return features_of_copies(self.trunk, images, members, self.fill, for_maximum=False).mean_over_copies()

    def forward(self, images: Tensor) -> Tensor:
        """(batch, channel, height, width) → (batch, feature)."""
        members = self.transforms.sample(self.sample) if self.training and self.sample else self.transforms
        if self.training and self.reduce == "augment":
            return features_of_each(layers_of(self.trunk), members.one_each(images, fill=self.fill))
        return self._pool(images, members, maximum=self.reduce == "max").values

    def over(self, images: Tensor, members: TransformSet) -> Tensor:
        """The maximum over these members alone."""
        return self._pool(images, members, maximum=True).values

    @torch.no_grad()
    def winners(self, images: Tensor) -> Tensor:
        """(batch, feature): the index in `transforms` of the member at which each feature is largest."""
        return self._pool(images, self.transforms, maximum=True).winners.long()

    def _pool(self, images: Tensor, members: TransformSet, *, maximum: bool) -> Pooled:
        if images.ndim != 4 or not images.is_floating_point():
            raise ValueError(
                f"TIPool takes floats of (batch, channel, height, width), not {images.dtype} {tuple(images.shape)}."
            )
        return pool_in_chunks(self._maximum if maximum else self._mean, self.trunk, images, members, maximum=maximum)
