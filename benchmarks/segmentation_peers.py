"""What users would pick instead of the segmenter: scikit-image's forest, and a U-Net."""

import time

import numpy as np
import torch
import torch.nn.functional as F
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier
from torch import nn

from orbitpool.data.augmentation import Augmenter, Jitter
from orbitpool.io.masks.style import MaskStyle
from orbitpool.runtime.devices import fast_precision
from orbitpool.targets.masks import PixelClasses
from orbitpool.training.dense.crops import Crops
from orbitpool.transforms import flips, rotations


class Forest:
    """scikit-image's trainable segmentation, with 50 trees on up to 200,000 labelled pixels."""

    @staticmethod
    def features(image):
        found = multiscale_basic_features(image, sigma_min=1, sigma_max=16, channel_axis=-1)
        return found.reshape(-1, found.shape[-1])

    def fit(self, images, labels):
        random, rows, targets = np.random.default_rng(0), [], []
        for image, label in zip(images, labels, strict=True):
            chosen = random.permutation(np.flatnonzero(label != 255))[: 200_000 // len(images)]
            rows.append(self.features(image)[chosen])
            targets.append(label.ravel()[chosen])
        self.trees = RandomForestClassifier(50, max_depth=14, max_samples=0.5, n_jobs=-1, random_state=0)
        self.trees.fit(np.concatenate(rows), np.concatenate(targets))
        return self

    def predict(self, images):
        return [self.trees.predict(self.features(image)).reshape(image.shape[:2]) for image in images]


def block(inputs, outputs):
    layers = [
        (nn.Conv2d(a, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True))
        for a in (inputs, outputs)
    ]
    return nn.Sequential(*layers[0], *layers[1])


class UNet(nn.Module):
    """The usual U-Net, 16 wide with three halvings, averaged over the eight turns and flips.

    It trains for a given time with AdamW, and gets orbitpool's own crops, augmentation, loss and bfloat16.
    """

    def __init__(self, channels, classes, seconds):
        super().__init__()
        self.seconds = seconds
        self.down = nn.ModuleList(block(a, b) for a, b in [(channels, 16), (16, 32), (32, 64), (64, 128)])
        self.widen = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in (64, 32, 16))
        self.up = nn.ModuleList(block(2 * width, width) for width in (64, 32, 16))
        self.head = nn.Conv2d(16, classes, 1)
        self.to(memory_format=torch.channels_last)

    def forward(self, x):
        skips = [self.down[0](x.contiguous(memory_format=torch.channels_last))]
        for down in self.down[1:]:
            skips.append(down(F.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for widen, up in zip(self.widen, self.up, strict=True):
            x = up(torch.cat([widen(x), skips.pop()], dim=1))
        return self.head(x)

    def standardised(self, image):
        return torch.from_numpy((image - self.mean) / self.deviation).permute(2, 0, 1).float().contiguous()

    def fit(self, images, labels):
        start, cpu = time.perf_counter(), torch.device("cpu")
        pixels = np.concatenate([image[::4, ::4].reshape(-1, image.shape[-1]) for image in images])
        self.mean, self.deviation = pixels.mean(0), pixels.std(0)
        style = MaskStyle(values=list(range(self.head.out_channels)), dtype="|u1")
        target = PixelClasses(style=style, counts=[], background=0)
        crops = Crops([self.standardised(x) for x in images], [torch.from_numpy(y) for y in labels], target)
        augment = Augmenter(rotations(4) * flips(), Jitter(zoom=0.25, elastic=0.02, light=0.3), "reflect", cpu)
        optimiser = torch.optim.AdamW(self.parameters(), fused=True)
        while (done := (time.perf_counter() - start) / self.seconds) < 1:
            optimiser.param_groups[0]["lr"] = 4e-3 * min(done / 0.05, 1 - done)
            x, y = crops.draw(8, 96, augment, balance=0.3)
            with fast_precision(cpu):
                logits = self(x)
            target.loss(logits, y).backward()
            optimiser.step()
            optimiser.zero_grad()
        return self.eval()

    @torch.no_grad()
    def predict(self, images):
        masks = []
        for image in images:
            height, width = image.shape[:2]
            x = F.pad(self.standardised(image)[None], (0, -width % 8, 0, -height % 8), "replicate")
            with fast_precision(x.device):
                found = sum(m.turn.inverse()(self(m.turn(x)).float().softmax(1)) for m in rotations(4) * flips())
            masks.append(found[0, :, :height, :width].argmax(0).numpy())
        return masks
