"""`TIPool` around ordinary trunks, beside stock PyTorch: training, and prediction at two batch sizes."""

import argparse

import torch
from timing import StockTIPool, in_fresh_process, race, resident_megabytes, training_step
from torch import nn

import orbitpool as op


def lenet():
    stages = [nn.Conv2d(3, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 5), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*stages, nn.Flatten(), nn.Linear(800, 120), nn.ReLU())


def strided():
    blocks = [[nn.Conv2d(a, b, 3, 2, 1), nn.BatchNorm2d(b), nn.ReLU()] for a, b in [(3, 24), (24, 48), (48, 96)]]
    return nn.Sequential(*(layer for block in blocks for layer in block), nn.AdaptiveAvgPool2d(1), nn.Flatten())


class Residual(nn.Module):
    """Not a Sequential, so nothing in it can be fused."""

    def __init__(self):
        super().__init__()
        self.stem, self.block, self.norm = (
            nn.Conv2d(3, 24, 3, 2, 1),
            nn.Conv2d(24, 24, 3, padding=1),
            nn.GroupNorm(4, 24),
        )

    def forward(self, x):
        x = self.stem(x)
        return (x + self.block(self.norm(x).relu())).relu().mean((2, 3))


def contenders(make):
    """Each side in both layouts: which is faster depends on the trunk, and is the user's to choose."""
    found = {}
    for layout in torch.contiguous_format, torch.channels_last:
        found["stock", layout] = StockTIPool(make(), 8, 32, layout)
        found["orbitpool", layout] = op.nn.TIPool(make().to(memory_format=layout), op.rotations(8))
    return found


def predicting(model, images, batch, repeats=1):
    model.eval()

    @torch.no_grad()
    def run():
        for _ in range(repeats):
            for part in images.split(batch):
                model(part)

    return run


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--images", type=int, default=10_000)
parser.add_argument("--memory-at", type=int, help=argparse.SUPPRESS)
args = parser.parse_args()
torch.manual_seed(0)
if args.memory_at:
    predicting(op.nn.PaperNet(transforms=op.rotations(args.memory_at)), torch.randn(300, 1, 32, 32), 300)()
    print(resident_megabytes())
    raise SystemExit

images, labels = torch.randn(args.images, 3, 32, 32), torch.zeros(64, dtype=torch.long)
jobs = {
    "training, autocast": (lambda name, m: training_step(m, images[:64], labels, True, torch.optim.SGD), 15),
    "training, float32": (lambda name, m: training_step(m, images[:64], labels, False, torch.optim.SGD), 15),
    "one image": (lambda name, m: predicting(m, images[:1], 1, repeats=20), 15),
    f"{args.images} images": (lambda name, m: predicting(m, images, args.images if name[0] == "orbitpool" else 32), 1),
}
for make in lenet, strided, Residual:
    for job, (prepare, rounds) in jobs.items():
        seconds = race({name: prepare(name, model) for name, model in contenders(make).items()}, rounds)
        ours, stock = (min(t for name, t in seconds.items() if name[0] == side) for side in ("orbitpool", "stock"))
        print(f"{make.__name__:9} {job:19} {ours:8.4f} s {stock / ours:5.2f}× best stock")
for count in 8, 24, 96:
    print(f"predicting with rotations({count}): peak memory {in_fresh_process('--memory-at', count):.0f} MB")
