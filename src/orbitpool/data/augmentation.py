"""Random changes to training images, a batch at a time on the device."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from orbitpool.transforms import TransformSet
from orbitpool.transforms.members import Custom, Warp
from orbitpool.transforms.warps import Fill, apply_steps, positions, resample


def uniform(reach: float, *shape: int, like: Tensor) -> Tensor:
    """Uniform noise between -`reach` and `reach`, on the device of `like`."""
    return torch.empty(shape, device=like.device).uniform_(-reach, reach)


def angle_gap(transforms: TransformSet) -> float:
    """The smallest spacing between Φ's angles, in degrees; or 0 if Φ has fewer than three angles.

    Three or more angles are taken to mean that every angle between them can occur. A half turn alone doesn't imply
    that.
    """
    angles = sorted({round(member.angle, 3) for member in transforms})
    return min(b - a for a, b in zip(angles, [*angles[1:], angles[0] + 360], strict=True)) if len(angles) > 2 else 0


@dataclass(frozen=True)
class Jitter:
    """The strength of each augmentation.

    Lengths are fractions of the image's side, and intensities are in standard deviations. `light` varies contrast and
    brightness, and `focus` blurs or sharpens.
    """

    zoom: float = 0.0
    stretch: float = 0.0
    shift: float = 0.0
    elastic: float = 0.0
    light: float = 0.0
    focus: float = 0.6

    def scaled(self, factor: float) -> "Jitter":
        """This jitter multiplied by `factor`, except for `focus`, which must always cover the blur of resampling."""
        return Jitter(**{name: value * factor for name, value in vars(self).items()} | {"focus": self.focus})


class Augmenter:
    """Applies a random member of Φ, a random angle between Φ's own, and jitter, all in one resampling."""

    def __init__(self, transforms: TransformSet, jitter: Jitter, fill: Fill, device: torch.device) -> None:
        self.jitter, self.fill, self.gap = jitter, fill, math.radians(angle_gap(transforms))
        rows = []
        for member in transforms:
            warps = [step for step in member.steps if isinstance(step, Warp)]
            shift = sum(warp.right for warp in warps), sum(warp.down for warp in warps)
            mirror = -1 if member.turn.mirror else 1
            rows.append([math.radians(member.angle), mirror, math.prod(warp.scale for warp in warps), *shift])
        self.poses = torch.tensor(rows, dtype=torch.float32, device=device)
        self.customs = [tuple(step for step in member.steps if isinstance(step, Custom)) for member in transforms]

    def draw(self, count: int) -> Tensor:
        """A random member's index for each image."""
        return torch.randint(len(self.poses), (count,), device=self.poses.device)

    def sources(self, drawn: Tensor, size: int) -> Tensor:
        """The position that each output pixel is read from: (batch, size, size, 2), in pixels from the centre."""
        count, jitter, like = len(drawn), self.jitter, self.poses
        angle, mirror, scale, right, down = self.poses[drawn].T[..., None, None]
        noise = uniform(1, 6, count, 1, 1, like=like)
        angle, scale = angle + noise[0] * self.gap / 2, scale * (noise[1] * jitter.zoom).exp()
        cos, sin = angle.cos() / scale, angle.sin() / scale
        stretch, shear = (noise[2] * jitter.stretch).exp(), noise[3] * jitter.stretch
        x, y = positions(size, size, torch.float32, like.device)
        x, y = x - right - noise[4] * jitter.shift * size, y - down - noise[5] * jitter.shift * size
        x, y = x * stretch + y * shear, y / stretch
        where = torch.stack([mirror * (cos * x - sin * y), sin * x + cos * y], dim=1)
        if jitter.elastic:
            knots = torch.randn(count, 2, 5, 5, device=like.device) * (jitter.elastic * size)
            spread = F.interpolate(torch.eye(5, device=like.device)[None, None], (size, 5), mode="bicubic")[0, 0]
            where += spread @ (knots - knots[..., 1:4, 1:4].mean((2, 3), keepdim=True)) @ spread.T
        return where.permute(0, 2, 3, 1)

    def relight(self, images: Tensor) -> Tensor:
        """Vary contrast, brightness and sharpness. The last keeps the network from using resampling's blur as a cue."""
        count, channels, jitter = *images.shape[:2], self.jitter
        if jitter.focus:
            padded = F.pad(images, (1, 1, 1, 1), "replicate")
            around = padded[..., :-2, 1:-1] + padded[..., 2:, 1:-1] + padded[..., 1:-1, :-2] + padded[..., 1:-1, 2:]
            images = images.lerp(around / 4, uniform(jitter.focus, count, 1, 1, 1, like=images))
        gain, offset = uniform(jitter.light, 2, count, 1, 1, 1, like=images)
        gain = gain + uniform(jitter.light / 3, count, channels, 1, 1, like=images)
        return torch.addcmul(offset, images, gain.exp())

    def __call__(self, images: Tensor) -> Tensor:
        """Augment a batch of square, standardised images. Their shape is kept."""
        size, drawn = images.shape[-1], self.draw(len(images))
        images = resample(images, self.sources(drawn, size) * (2 / size), self.fill)
        for index, steps in enumerate(self.customs):
            if steps and (chosen := drawn == index).any():
                images[chosen] = apply_steps(images[chosen], steps, self.fill)
        return self.relight(images)
