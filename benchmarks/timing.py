"""Side-by-side timing, and the plain PyTorch that other times are measured against."""

import math
import os
import statistics
import subprocess
import sys
import time

import torch
import torch.nn.functional as F
from torch import nn

import orbitpool as op


def race(contenders, rounds=3):
    """Median seconds of each function. They take turns, so that a noisy moment hits all alike."""
    times = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, function in contenders.items():
            times[name].append(timed(function)[1])
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def pair(ours, other):
    """The seconds of each: from one call if that is long, else from a race of about three seconds."""
    seconds = timed(ours)[1], timed(other)[1]
    if sum(seconds) > 8:
        return seconds
    rounds = min(max(int(3 / sum(seconds)), 1), 200)
    return tuple(race({"ours": ours, "other": other}, rounds).values())


def timed(function, *args):
    start = time.perf_counter()
    result = function(*args)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result, time.perf_counter() - start


def resident_megabytes(field="VmHWM"):
    """This process's peak (VmHWM) or present (VmRSS) memory. Linux only."""
    with open("/proc/self/status") as status:  # noqa: PTH123
        return next(int(line.split()[1]) for line in status if line.startswith(field)) / 1024


def measure_command(title, *arguments, **environment):
    """Run `orbitpool` and, given a title, print its time and peak memory."""
    start, command = time.perf_counter(), [sys.executable, "-m", "orbitpool", *map(str, arguments)]
    process = subprocess.Popen(
        command, env=os.environ | environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    if title:
        print(f"{title}: {time.perf_counter() - start:.0f} s, peak {usage.ru_maxrss * 1024 / 1e9:.2f} GB", flush=True)


def in_fresh_process(*arguments):
    """Run this script again with other arguments, and return the number that it prints."""
    return float(subprocess.check_output([sys.executable, sys.argv[0], *map(str, arguments)]))


class StockTIPool(nn.Module):
    """TI-pooling as one would write it: rotate with precomputed grids, stack, take the maximum."""

    def __init__(self, trunk, angles, size, layout=torch.contiguous_format):
        super().__init__()
        radians = [2 * math.pi * k / angles for k in range(angles)]
        matrices = torch.tensor([[[math.cos(a), -math.sin(a), 0], [math.sin(a), math.cos(a), 0]] for a in radians])
        self.register_buffer("grids", F.affine_grid(matrices, [angles, 1, size, size], align_corners=False))
        self.trunk, self.layout = trunk.to(memory_format=layout), layout

    def forward(self, images):
        grids = self.grids[:, None].expand(-1, len(images), -1, -1, -1)
        copies = torch.cat([F.grid_sample(images, grid, align_corners=False) for grid in grids])
        features = self.trunk(copies.to(memory_format=self.layout))
        return features.unflatten(0, (len(grids), -1)).max(0).values


def training_step(model, images, labels, autocast, optimiser=torch.optim.Adadelta):
    optimiser = optimiser(model.parameters())

    def step():
        optimiser.zero_grad()
        with torch.autocast(images.device.type, torch.bfloat16, enabled=autocast):
            loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimiser.step()

    return step


def paper_step(kind, device="cpu"):
    """A training step of Table 1's network on 128 images and 24 rotations."""
    torch.manual_seed(0)
    model = op.nn.PaperNet()
    if not kind.startswith("orbitpool"):
        layout = torch.contiguous_format if kind == "plain" else torch.channels_last
        model = nn.Sequential(StockTIPool(model.pool.trunk, 24, 32, layout), model.head)
    if kind.endswith("compiled"):
        model = torch.compile(model)
    images, labels = torch.randn(128, 1, 32, 32, device=device), torch.randint(10, (128,), device=device)
    return training_step(model.to(device), images, labels, autocast=kind not in ("plain", "orbitpool float32"))


def plain_epoch():
    """Seconds that plain PyTorch takes for 12,000 images of that step: the unit of the training targets."""
    return race({"plain": paper_step("plain")}, rounds=2)["plain"] * 12_000 / 128
