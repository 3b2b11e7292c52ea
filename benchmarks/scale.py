"""Time and peak memory of the command at one size and at ten times it, on synthetic files."""

import argparse
import os
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import tifffile
import zarr
from PIL import Image
from timing import measure_command

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--train", type=int, default=200_000, help="files to train on")
parser.add_argument("--predict", type=int, default=1_000_000, help="files to predict")
parser.add_argument("--side", type=int, default=30_000, help="of the largest image")
parser.add_argument("--formats", nargs="+", default=["tif", "zarr"], choices=["tif", "zarr"])
parser.add_argument("--rotations", default="1", help="time grows with it, and memory doesn't")
args = parser.parse_args()
random = np.random.default_rng(0)


def measure(title, *arguments):
    measure_command(title, *arguments, "--force")


def write_files(folder, count):
    """Two classes of 16-pixel noise. Files share 2,000 contents through hard links, which are quick to make."""
    for index in range(count):
        path = f"{folder}/{index % 2}/{index // 2000}/{index}.png"
        if index % 2000 < 2:
            Path(path).parent.mkdir(parents=True)
        if index < 2000:
            Image.fromarray(random.integers(100 + 100 * (index % 2), size=(16, 16), dtype=np.uint8)).save(path)
        else:
            os.link(f"{folder}/{index % 2}/0/{index % 2000}.png", path)
    return folder


def write_large(path, tile, side):
    count = -(-side // len(tile))
    if path.suffix == ".tif":
        tifffile.imwrite(path, (tile for _ in range(count**2)), shape=(side, side), dtype=tile.dtype, tile=tile.shape)
        return path
    scales = {"axes": [{"name": name, "type": "space"} for name in "yx"], "datasets": [{"path": "0"}]}
    group = zarr.create_group(path, attributes={"ome": {"version": "0.5", "multiscales": [scales]}})
    array = group.create_array("0", shape=(side, side), dtype=tile.dtype, chunks=tile.shape)
    for top in range(0, side, len(tile)):
        array[top : top + len(tile)] = np.tile(tile, count)[: side - top, :side]
    return path


with tempfile.TemporaryDirectory() as name:
    root, options = Path(name), ["--effort", "quick", "--rotations", args.rotations, "--no-flips"]
    for count in (args.train // 10, args.train) * bool(args.train):
        data = write_files(root / f"train{count}", count)
        measure(f"train on {count:,} files", "train", data, "-o", root / "model", "--backbone", "compact", *options)
    for count in (args.predict // 10, args.predict) * bool(args.train and args.predict):
        data = write_files(root / f"predict{count}", count)
        measure(f"predict {count:,} files", "predict", root / "model", data, "-o", root / "out.csv")
    if args.side:
        mask = np.kron(random.integers(2, size=(32, 32)), np.ones((16, 16))).astype(np.uint8)
        tile = mask * 100 + random.integers(100, size=mask.shape, dtype=np.uint8)
        tifffile.imwrite(root / "image.tif", tile[:64, :64])
        tifffile.imwrite(root / "mask.tif", mask[:64, :64])
        measure(None, "train", root / "image.tif", "--masks", root / "mask.tif", "-o", root / "segmenter", *options)
        for kind, side in product(args.formats, (round(args.side / 10**0.5), args.side)):
            image = write_large(root / f"{side}.{kind}", tile, side)
            measure(
                f"segment a {kind} of {side:,} × {side:,}", "predict", root / "segmenter", image, "-o", root / "out"
            )
