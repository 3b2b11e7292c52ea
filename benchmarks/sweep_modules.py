"""The sweep's torch modules, each beside the same sum in stock PyTorch."""

import copy
from functools import partial

import torch
from timing import StockTIPool, pair
from torch import nn

import orbitpool as op
from orbitpool.runtime.devices import fast_precision

PIXELS = 2**16  # In a batch, before its copies.


def _layers(channels, *, halving):
    convolutions = nn.Conv2d(channels, 24, 3, padding=1), nn.Conv2d(24, 24, 3, padding=1)
    return [layer for conv in convolutions for layer in (conv, nn.ReLU(), *[nn.MaxPool2d(2)] * halving)]


class StockDense(nn.Module):
    def __init__(self, trunk):
        super().__init__()
        self.trunk = trunk.to(memory_format=torch.channels_last)

    def forward(self, images):
        copies = (images.rot90(k, (2, 3)).contiguous(memory_format=torch.channels_last) for k in range(4))
        return torch.stack([self.trunk(x).rot90(-k, (2, 3)) for k, x in enumerate(copies)]).max(0).values


class StockRegions(nn.Module):
    def __init__(self, channels, side):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(channels, 4, side, side))

    def forward(self, codes):
        return (codes[:, :, None] * self.weight.clamp(0, 1)).sum((3, 4)).flatten(1)


def _train(module, images):
    with fast_precision(images.device):
        output = module(images)
    output.float().square().mean().backward()


@torch.no_grad()
def _predict(module, images):
    module(images)


def modules(case):
    count, side, _, channels = case.images.shape
    images = torch.randn(min(count, max(1, PIXELS // side**2)), channels, side, side)
    vector = nn.Sequential(
        *_layers(channels, halving=True), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(96, case.classes), nn.ReLU()
    )
    maps = nn.Sequential(*_layers(channels, halving=False))
    pairs = {
        "TIPool": (
            op.nn.TIPool(vector, op.rotations(8)),
            StockTIPool(copy.deepcopy(vector), 8, side, torch.channels_last),
        ),
        "DenseTIPool": (op.nn.DenseTIPool(maps, op.rotations(4)), StockDense(copy.deepcopy(maps))),
        "RegionPool": (op.nn.RegionPool(channels, side), StockRegions(channels, side)),
    }
    for name, (ours, stock) in pairs.items():
        for job, run in {"training step": _train, "prediction": _predict}.items():
            yield f"{name}, {job}", *pair(partial(run, ours, images), partial(run, stock, images))
