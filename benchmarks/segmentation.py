"""The segmenter beside a random forest and a U-Net that is given the same time."""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
from segmentation_peers import Forest, UNet
from timing import plain_epoch, race, timed

import orbitpool as op
from orbitpool.targets.masks import foreground_dice

sys.path.append(str(Path(__file__).parents[1] / "experiments"))
from public_sets import isbi

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "sets", nargs="+", type=Path, help="folders with {train,test}/{images,masks}, or the ISBI 2012 folder"
)
parser.add_argument("--effort", default="standard")
parser.add_argument("--scribbles", action="store_true", help="train on a few strokes an image, beside the forest alone")
parser.add_argument("--images", type=int, help="how many to train on, drawn at random; all by default")
parser.add_argument("--no-unet", action="store_true")
args = parser.parse_args()


def read(folder):
    """Images as (height, width, channel) and masks as class numbers: training, then test."""
    if (folder / "train-volume.tif").exists():
        return [list(part) for images, masks in isbi(folder) for part in (images[..., None], masks)]
    parts = []
    for split in "train", "test":
        images, masks = op.pair_masks(folder / split / "images", folder / split / "masks")
        parts += [
            [op.read_image(path)[..., :3] for path in images],
            [np.atleast_3d(op.read_image(path))[..., 0] for path in masks],
        ]
    values = np.unique(np.concatenate([np.unique(mask) for mask in parts[1]]))
    return [
        part if k % 2 == 0 else [np.searchsorted(values, mask).astype(np.uint8) for mask in part]
        for k, part in enumerate(parts)
    ]


def scribbled(mask, random):
    """Five straight strokes for each class, 3 pixels wide and up to 41 long, kept where they lie on that class."""
    strokes, (y, x) = np.full_like(mask, 255), np.indices(mask.shape)
    for value in np.unique(mask):
        for centre in random.choice(np.argwhere(mask == value), 5):
            angle = random.uniform(0, np.pi)
            turned = ((x - centre[1]) + 1j * (y - centre[0])) * np.exp(1j * angle)
            strokes[(abs(turned.real) <= 20) & (abs(turned.imag) <= 1.5) & (mask == value)] = value
    return strokes


def patchwise_throughput():
    """Pixels a second of the paper's protocol: one patch, under 24 rotations, for each pixel. On the tuned path."""
    network, patches = op.nn.PaperNet(2).eval(), torch.randn(128, 1, 32, 32)
    with torch.no_grad():
        return 128 / race({"patches": lambda: network(patches)}, 1)["patches"]


torch.manual_seed(0)
unit, patchwise = plain_epoch(), patchwise_throughput()
print(f"one plain epoch: {unit:.0f} s; patch by patch: {patchwise:.0f} pixels/s")
for folder in args.sets:
    images, masks, test_images, test_masks = read(folder)
    classes = int(max(mask.max() for mask in masks)) + 1
    rows = np.sort(np.random.default_rng(0).permutation(len(images))[: args.images])
    images, masks = [images[row] for row in rows], [masks[row] for row in rows]
    if args.scribbles:
        random = np.random.default_rng(0)
        masks = [scribbled(mask, random) for mask in masks]
        print(
            f"{folder.name}: {np.mean(np.concatenate([mask.ravel() for mask in masks]) != 255):.1%} of pixels labelled"
        )
    ours = op.TIPoolSegmenter(effort=args.effort, unlabelled=255, device="cpu", random_state=0)
    fitted = {"orbitpool": timed(ours.fit, images, masks), "forest": timed(Forest().fit, images, masks)}
    if not (args.scribbles or args.no_unet):
        fitted["U-Net"] = timed(UNet(images[0].shape[-1], classes, fitted["orbitpool"][1]).fit, images, masks)
    true = np.concatenate([mask.ravel() for mask in test_masks]).astype(int)
    for name, (model, seconds) in fitted.items():
        found, predicting = timed(model.predict, test_images)
        confusion = np.bincount(
            true * classes + np.concatenate([m.ravel() for m in found]), minlength=classes**2
        ).reshape(classes, -1)
        print(
            f"{folder.name:12} {name:10} Dice {foreground_dice(confusion):.4f}, "
            f"pixel error {1 - confusion.trace() / len(true):.2%}, "
            f"trained in {seconds:.0f} s ({seconds / unit:.2f} plain epochs), "
            f"predicts {len(true) / predicting / 1e6:.2f} Mpx/s"
        )
