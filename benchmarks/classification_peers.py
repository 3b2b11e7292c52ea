"""What users would pick instead of the classifier. Each has `fit` and `predict`, on lists of 8-bit arrays."""

import time

import numpy as np
import timm
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

from orbitpool.runtime.devices import fast_precision

VIEWS = [(mirror, quarters) for mirror in (False, True) for quarters in range(4)]


def view(images, mirror, quarters):
    return (images.flip(-1) if mirror else images).rot90(quarters, (-2, -1))


class Peer:
    size, views = 96, 1

    def __init__(self, device, seed):
        self.device, self.seed = torch.device(device), seed

    def prepare(self, images):
        """Arrays of any size, letterboxed in the median of their top row and normalised as for ImageNet."""
        squares = []
        for array in images:
            image = Image.fromarray(array).convert("RGB")
            colour = tuple(np.median(np.asarray(image)[0], axis=0).astype(int).tolist())
            squares.append(np.asarray(ImageOps.pad(image, (self.size, self.size), Image.Resampling.BILINEAR, colour)))
        pixels = torch.from_numpy(np.stack(squares)).to(self.device) / 255
        return ((pixels - pixels.new_tensor([0.485, 0.456, 0.406])) / pixels.new_tensor([0.229, 0.224, 0.225])).permute(
            0, 3, 1, 2
        )

    @torch.no_grad()
    def outputs(self, images):
        with fast_precision(self.device):
            batches = self.prepare(images).split(64)
            return (
                torch.cat([sum(self.network(view(x, *v)).float() for v in VIEWS[: self.views]) for x in batches]).cpu()
                / self.views
            )


class FineTuned(Peer):
    """ResNet-18 at 96 pixels: 400 steps of 32, with any rotation, flips and some zoom."""

    steps, learning_rate = 400, 1e-3

    def build(self, classes):
        return timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=classes).to(
            memory_format=torch.channels_last
        )

    def augment(self, x):
        angle, zoom, mirror = torch.rand(3, len(x), device=self.device)
        cos, sin = (f(angle * 2 * torch.pi) * (0.85 + 0.3 * zoom) for f in (torch.cos, torch.sin))
        sign, zero = (mirror - 0.5).sign(), torch.zeros_like(cos)
        grid = F.affine_grid(
            torch.stack([cos * sign, -sin, zero, sin * sign, cos, zero], 1).view(-1, 2, 3), x.shape, False
        )
        return F.grid_sample(x, grid, padding_mode="reflection", align_corners=False).contiguous(
            memory_format=torch.channels_last
        )

    def fit(self, images, labels):
        torch.manual_seed(self.seed)
        self.classes, labels = np.unique(labels, return_inverse=True)
        x, y = self.prepare(images), torch.from_numpy(labels).to(self.device)
        self.network = self.build(len(self.classes)).to(self.device)
        optimiser = torch.optim.AdamW(self.network.parameters(), self.learning_rate, weight_decay=0.05, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimiser, self.learning_rate, total_steps=self.steps, pct_start=0.15
        )
        order = torch.cat([torch.randperm(len(x)) for _ in range(32 * self.steps // len(x) + 1)]).to(self.device)
        for rows in order[: 32 * self.steps].split(32):
            batch = self.augment(x[rows])
            with fast_precision(self.device):
                F.cross_entropy(self.network(batch), y[rows], label_smoothing=0.1).backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        self.network.eval()
        return self

    def predict(self, images):
        return self.classes[self.outputs(images).argmax(1)]


class Ensemble(Peer):
    """As many fine-tuned ResNets as fit in `seconds` of training, to the nearest, each averaged over 8 views."""

    def fit(self, images, labels, seconds):
        self.members, start = [], time.perf_counter()
        while not self.members or (time.perf_counter() - start) * (1 + 0.5 / len(self.members)) < seconds:
            self.members.append(FineTuned(self.device, 100 * self.seed + len(self.members)).fit(images, labels))
            self.members[-1].views = 8
        return self

    def predict(self, images):
        found = [member.outputs(images).softmax(1) for member in self.members]
        self.answers_of_members = [self.members[0].classes[each.argmax(1)] for each in found]
        return self.members[0].classes[sum(found).argmax(1)]


class Steerable(FineTuned):
    """An e2cnn network from scratch, equivariant to eight rotations, at 65 pixels so that its strides are symmetric."""

    size, learning_rate = 65, 5e-3

    def build(self, classes):
        from e2cnn import gspaces
        from e2cnn import nn as enn

        space = gspaces.Rot2dOnR2(8)
        kinds = [enn.FieldType(space, [space.trivial_repr] * 3)]
        kinds += [enn.FieldType(space, [space.regular_repr] * fields) for fields in (4, 8, 12, 16, 24)]
        layers = []
        for k in range(5):
            layers += [enn.R2Conv(kinds[k], kinds[k + 1], 5, padding=2, stride=2 if k < 4 else 1, bias=False)]
            layers += [enn.InnerBatchNorm(kinds[k + 1]), enn.ReLU(kinds[k + 1])]

        class Network(nn.Module):
            def __init__(self):
                super().__init__()
                self.body, self.head = (
                    enn.SequentialModule(*layers, enn.GroupPooling(kinds[-1])),
                    nn.Linear(24, classes),
                )

            def forward(self, x):
                with torch.autocast(x.device.type, enabled=False):  # e2cnn builds its filters in float32.
                    return self.head(self.body(enn.GeometricTensor(x.contiguous(), kinds[0])).tensor.mean((2, 3)))

        return Network()


class Probe(Peer):
    """Logistic regression on frozen DINOv2-small at 112 pixels."""

    size = 112

    def build(self):
        return (
            timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=self.size)
            .to(self.device)
            .eval()
        )

    def fit(self, images, labels):
        self.network = self.build()
        self.head = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(self.outputs(images), labels)
        return self

    def predict(self, images):
        return self.head.predict(self.outputs(images))


class AveragedProbe(Probe):
    """The same on features that are averaged over 8 views."""

    views = 8


class Scattering(Probe):
    """Logistic regression on the logarithms of kymatio's scattering coefficients, averaged over space and 8 views."""

    size, views = 64, 8

    def build(self):
        import scipy.special

        vars(scipy.special).setdefault("sph_harm", None)  # kymatio imports it for 3-D alone; SciPy has dropped it.
        from kymatio.torch import Scattering2D

        scattering = Scattering2D(3, (self.size, self.size)).to(self.device)

        def network(x):
            with torch.autocast(x.device.type, enabled=False):
                return (scattering(x.contiguous()).abs().mean((3, 4)) + 1e-5).log().flatten(1)

        return network
