"""The record's peer: a network of e2cnn's steerable convolutions, trained on digits at random angles."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from e2cnn import gspaces
from e2cnn import nn as enn
from ti_recipe import padded_digits, precision
from torch import nn

# Fields of eight rotations: far narrower than the published C16 network, to suit a CPU.
FIELDS, BATCH, LEARNING_RATE = (4, 8, 8, 12, 16, 24), 64, 0.015


class Steerable(nn.Module):
    def __init__(self):
        super().__init__()
        space, layers = gspaces.Rot2dOnR2(8), []
        kinds = [enn.FieldType(space, [space.trivial_repr])]
        kinds += [enn.FieldType(space, [space.regular_repr] * fields) for fields in FIELDS]
        for depth, (inputs, outputs) in enumerate(pairwise(kinds)):
            layers += [enn.R2Conv(inputs, outputs, 5, padding=0 if depth in (0, 5) else 2, bias=False)]
            layers += [enn.PointwiseMaxPool(outputs, 2)] * (depth in (0, 2))
            layers += [enn.InnerBatchNorm(outputs), enn.ReLU(outputs, inplace=True)]
        self.body = enn.SequentialModule(*layers, enn.GroupPooling(kinds[-1]))
        self.head = nn.Sequential(nn.Linear(FIELDS[-1], 64), nn.BatchNorm1d(64), nn.ELU(), nn.Linear(64, 10))

    def forward(self, images):
        images = enn.GeometricTensor(images.contiguous(memory_format=torch.channels_last), self.body.in_type)
        return self.head(self.body(images).tensor.mean((2, 3)))


def _turned(images):
    angles = torch.rand(len(images), device=images.device) * 2 * torch.pi
    cos, sin, zero = angles.cos(), angles.sin(), torch.zeros_like(angles)
    grid = F.affine_grid(torch.stack([cos, -sin, zero, sin, cos, zero], 1).view(-1, 2, 3), images.shape, False)
    return F.grid_sample(images, grid, "bicubic", align_corners=False)


def train(args, training, epochs):
    torch.manual_seed(0)
    network = Steerable().to(args.device)
    images, labels = (part.to(args.device) for part in padded_digits(*training))
    batches = torch.cat([torch.randperm(len(images)) for _ in range(epochs)]).split(BATCH)
    optimiser = torch.optim.Adam(network.parameters(), LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, len(batches), pct_start=0.15)
    for rows in batches:
        batch = _turned(images[rows])
        with precision(args):
            loss = F.cross_entropy(network(batch), labels[rows], label_smoothing=0.1)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    return network.eval()
