"""The TI-pooling paper's Table 4: ISBI 2012, one patch for each pixel.

Sections are halved; 1-25 train and 26-30 test. A patch of 46 pixels is rotated and cropped to 32. Batches are
balanced between the classes, and every method sees the same number of transformed patches.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import orbitpool as op

METHODS = {
    "MIL": {"pooling": "outputs"},
    "augmentation": {"pooling": "augment", "dropout": 0},
    "TI-pooling": {"dropout": 0},
    "TI-pooling with dropout": {"dropout": 0.5},
}
PATCH, CROP, ANGLES = 46, 32, 24


def read_sections(folder):
    """Halved sections, and their labels: 0 is membrane, and a pixel that is half membrane counts as cell."""
    stacks = (torch.from_numpy(op.read_image(folder / f"train-{name}.tif")).float() for name in ("volume", "labels"))
    images, labels = (F.avg_pool2d(stack, 2) for stack in stacks)
    return images.round().byte().numpy(), (labels >= 127.5).byte().numpy()


class Patches:
    def __init__(self, images, labels):
        padded = F.pad(torch.from_numpy(images) / 255 - 0.5, (PATCH // 2, PATCH // 2 - 1) * 2, "reflect")
        self.windows = padded.unfold(1, PATCH, 1).unfold(2, PATCH, 1)
        self.places = [torch.from_numpy(np.argwhere(labels == value)) for value in (0, 1)]

    def balanced(self, count):
        """`count` patches of each class, and their labels."""
        places = torch.cat([found[torch.randint(len(found), (count,))] for found in self.places])
        return self.windows[tuple(places.T)][:, None], torch.arange(2).repeat_interleave(count)


def network(**options):
    """Table 1's network, with the crop after the rotation, so that no patch has empty corners."""
    model = op.nn.PaperNet(2, op.rotations(ANGLES), **options)
    return nn.Sequential(
        op.nn.TIPool(
            nn.Sequential(nn.ZeroPad2d((CROP - PATCH) // 2), model.pool.trunk),
            model.pool.transforms,
            reduce=model.pool.reduce,
        ),
        model.head,
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds train-volume.tif and train-labels.tif")
    parser.add_argument("--steps", type=int, default=300, help="batches under all 24 rotations")
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--test-batches", type=int, default=80)
    parser.add_argument("--methods", nargs="+", default=list(METHODS), choices=list(METHODS))
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args(arguments)
    images, labels = read_sections(args.folder)
    training, test = Patches(images[:-5], labels[:-5]), Patches(images[-5:], labels[-5:])
    for name in args.methods:
        torch.manual_seed(0)
        model = network(**METHODS[name]).to(args.device)
        optimiser = torch.optim.Adadelta(model.parameters())
        for _ in range(args.steps * (ANGLES if name == "augmentation" else 1)):
            x, y = (part.to(args.device) for part in training.balanced(args.batch // 2))
            F.cross_entropy(model(x), y).backward()
            optimiser.step()
            optimiser.zero_grad()
        with torch.no_grad():
            drawn = (test.balanced(args.batch // 2) for _ in range(args.test_batches))
            wrong = torch.stack([model.eval()(x.to(args.device)).argmax(1).cpu() != y for x, y in drawn])
        membrane, cell = wrong.float().view(len(wrong), 2, -1).mean((0, 2)).tolist()
        share = labels[-5:].mean()
        print(
            f"{name}: {(membrane + cell) / 2:.1%} balanced, {membrane * (1 - share) + cell * share:.1%} of all pixels"
        )


if __name__ == "__main__":
    main()
