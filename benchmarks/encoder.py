"""The patch encoder beside batched PyTorch, and its distance from a float64 reference."""

import argparse

import numpy as np
import torch
import torch.nn.functional as F
from timing import race

import orbitpool as op


def batched(images, mean, whitening, centroids, batch):
    """Unfold, normalise, whiten, take distances, triangle, pool. The cells here drop any remainder."""
    results = []
    for part in images.split(batch):
        patches = part.unfold(1, 6, 1).unfold(2, 6, 1).permute(0, 1, 2, 4, 5, 3).flatten(3).to(mean.dtype)
        patches = (patches - patches.mean(3, keepdim=True)) / (patches.var(3, keepdim=True) + 10).sqrt()
        white = (patches - mean) @ whitening
        squares = white.square().sum(3, keepdim=True) - 2 * white @ centroids.T + centroids.square().sum(1)
        distances = squares.clamp(min=0).sqrt()
        codes = (distances.mean(3, keepdim=True) - distances).relu()
        results.append(F.avg_pool2d(codes.permute(0, 3, 1, 2), 3, divisor_override=1).permute(0, 2, 3, 1))
    return torch.cat(results)


def compare(codes, side, count, device):
    random = np.random.default_rng(0)
    pixels, training = (random.integers(256, size=(n, s, s, 3), dtype=np.uint8) for n, s in [(count, side), (64, 32)])
    encoder = op.PatchCodes(codes, random_state=0).fit(training).network_.encoder.to(device)
    images, constants = torch.from_numpy(pixels).float().to(device), list(encoder.buffers())
    batches = {min(count, batch) for batch in ((4, 64) if device == "cpu" else (64, 512))} if side == 32 else {1}
    contenders = {batch: lambda batch=batch: batched(images, *constants, batch) for batch in batches}
    seconds = race(contenders | {"orbitpool": lambda: encoder(images.permute(0, 3, 1, 2))})
    corner = images[:2, :32, :32]
    reference = batched(corner, *(constant.double() for constant in constants), 2)
    error = (encoder(corner.permute(0, 3, 1, 2)) - reference).abs().max() / reference.max()
    ours = seconds.pop("orbitpool")
    throughputs = ", ".join(f"{count / time:.1f} in batches of {batch}" for batch, time in seconds.items())
    print(
        f"K = {codes:4}, {side:3} px: {count / ours:8.1f} images/s, {min(seconds.values()) / ours:.1f}× PyTorch "
        f"({throughputs}); relative error {error:.0e}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    for codes, side, count in (1600, 32, 128), (16, 32, 2048), (1600, 256, 2), (16, 256, 16):
        compare(codes, side, count * (1 if device == "cpu" else 16), device)
