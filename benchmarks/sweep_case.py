"""One of the sweep's inputs, and the command run on it."""

import subprocess
import sys

import numpy as np
import tifffile
from scipy import ndimage
from timing import timed

# Less than any script with a pretrained model can do: it imports, builds, reads, and never predicts.
SCRIPT_START = """
import importlib, pathlib, sys, tifffile, timm
[importlib.import_module(name) for name in sys.argv[2:]]
timm.create_model("resnet18")
[tifffile.imread(path) for path in pathlib.Path(sys.argv[1]).rglob("*.tif")]
"""


def _python_seconds(*arguments):
    return timed(lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True))[1]


class Case:
    """Smooth noise whose brightness is its class, as TIFF files in class folders."""

    def __init__(self, folder, count, side, channels, classes):
        self.folder, self.model, self.classes = folder, folder / "model", classes
        self.shape = count, side, side, channels
        self.draw(seed=0)

    def draw(self, seed):
        """Write the images, in place of any earlier ones."""
        folder, count, classes = self.folder, self.shape[0], self.classes
        noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=self.shape), (0, 2, 2, 0))
        self.labels, self.masks = np.arange(count) % classes, (noise[..., 0] > 0).astype(np.uint8)
        self.images = (noise * 150 + 80 + self.labels[:, None, None, None] * 100 / classes).clip(0, 255).astype("u1")
        self.paths = [folder / "images" / str(label) / f"{k}.tif" for k, label in enumerate(self.labels)]
        for path, image in zip(self.paths, self.images, strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            tifffile.imwrite(path, image.transpose(2, 0, 1), imagej=True, metadata={"axes": "CYX"})

    def read(self):
        return np.stack([tifffile.imread(path).transpose(1, 2, 0) for path in self.paths])

    def command(self, name, *options):
        """Seconds that `orbitpool NAME` takes."""
        model = [] if name == "train" else [self.model]
        images = [] if name == "export" else [self.folder / "images"]
        output = [] if name == "evaluate" else ["-o", self.folder / (name + ".onnx" * (name == "export"))]
        return _python_seconds("-m", "orbitpool", name, *model, *images, *output, *options)

    def script(self, *imports):
        """Seconds that a script takes before its own work begins."""
        return _python_seconds("-c", SCRIPT_START, self.folder / "images", *imports)
