"""Learnable pooling regions (Malinowski and Fritz, 2013)."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from orbitpool.nn.region_starts import Start, start_regions


def region_penalty(weight: Tensor, l2: float, smooth: float) -> Tensor:
    """Equation 5's terms in W: α2/2 ‖W‖² + α3/2 (‖∇x W‖² + ‖∇y W‖²). Sums, not means."""
    roughness = weight.diff(dim=-1).square().sum() + weight.diff(dim=-2).square().sum()
    return (l2 * weight.square().sum() + smooth * roughness) / 2


class RegionPool(nn.Module):
    """Equation 2, a_l = Σ_j w_j^l ∘ u_j: each channel is summed under each of its own regions.

    Maps (batch, channel, height, width) to (batch, channel × region). The weights are projected onto [0, 1]
    whenever they are used, read or saved, so any optimiser performs projected descent. Keep weight decay
    off them.

    Parameters
    ----------
    grid
        The regions' side, or (height, width). For a map of another size they are interpolated bilinearly.
    n_regions
        By default what `init` makes: four, except one for `"global"` and five for `"pyramid"`.
    init
        `"quadrants"`, `"grid"`, (rows, columns), `"pyramid"`, `"random"` (N(0.5, 0.1)), `"global"` or `"rings"`.
    """

    def __init__(
        self, channels: int, grid: int | tuple[int, int], n_regions: int | None = None, init: Start = "quadrants"
    ) -> None:
        super().__init__()
        height, width = (grid, grid) if isinstance(grid, int) else grid
        self.unprojected = nn.Parameter(start_regions(init, n_regions, channels, height, width))

    @property
    def weight(self) -> Tensor:
        """(channel, region, height, width), in [0, 1]."""
        if torch.compiler.is_exporting():
            return F.hardtanh(self.unprojected, 0, 1)  # onnxscript garbles a weight that `clamp` is given twice.
        self.unprojected.data.clamp_(0, 1)  # Through `data`: an earlier call's graph may still hold it.
        return self.unprojected

    def extra_repr(self) -> str:
        channels, regions, *grid = self.unprojected.shape
        return f"{channels}, grid={tuple(grid)}, n_regions={regions}"

    def forward(self, codes: Tensor) -> Tensor:
        weight = self.weight
        if codes.ndim != 4 or codes.shape[1] != len(weight) or not codes.is_floating_point():
            got = f"{codes.dtype} {tuple(codes.shape)}"
            raise ValueError(f"RegionPool takes floats of (batch, {len(weight)}, height, width), not {got}.")
        if codes.shape[2:] != weight.shape[2:]:
            weight = F.interpolate(weight, codes.shape[2:], mode="bilinear", align_corners=True)
        # One product a channel. Left to itself, einsum picks an order of operands that is several times slower.
        maps = codes.flatten(2).transpose(0, 1)
        maps = maps if maps.stride(2) == 1 else maps.contiguous()
        with torch.autocast("cpu", enabled=False):  # Casting the codes would cost as much as summing them.
            return torch.bmm(weight.flatten(2).to(codes.dtype), maps.mT).permute(2, 0, 1).flatten(1)

    def penalty(self, l2: float = 0.0, smooth: float = 0.01) -> Tensor:
        """Add this to the loss. The paper found smoothness (α3) crucial and the L2 term (α2) harmful."""
        return region_penalty(self.weight, l2, smooth)

    def _save_to_state_dict(self, *args: Any) -> None:
        self.unprojected.data.clamp_(0, 1)
        super()._save_to_state_dict(*args)


def learning_regions(network: nn.Module) -> list[RegionPool]:
    """The network's `RegionPool`s whose weights are being trained."""
    return [m for m in network.modules() if isinstance(m, RegionPool) and m.unprojected.requires_grad]
