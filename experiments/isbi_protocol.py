"""The TI-pooling paper's section 4.2: one patch of 46 pixels for each pixel, rotated and then cropped to 32."""

import numpy as np
import torch
import torch.nn.functional as F
from public_sets import isbi
from scipy.special import logit
from study import Study
from ti_recipe import BATCH, logits, trained
from torch import nn

import orbitpool as op

PATCH, CROP, ANGLES = 46, 32, op.rotations(24)
# Steps, patches in a batch, and test patches. The full schedule is 16 passes over 25 sections of 256 × 256.
SCHEDULES = {"full": (204_800, BATCH, 320_000), "short": (240, 32, 6000), "smoke": (1, 2, 8)}


class Patches:
    def __init__(self, images, labels):
        pixels = torch.from_numpy(images) / 64 - 2  # About zero mean and unit variance.
        padded = F.pad(pixels, (PATCH // 2, PATCH // 2 - 1) * 2, "reflect")
        self.windows = padded.unfold(1, PATCH, 1).unfold(2, PATCH, 1)
        self.places = [torch.from_numpy(np.argwhere(labels == value)) for value in (0, 1)]

    def balanced(self, count):
        """`count` patches, membranes first and then as many others, and their labels."""
        places = torch.cat([found[torch.randint(len(found), (count // 2,))] for found in self.places])
        return self.windows[tuple(places.T)][:, None], torch.arange(2).repeat_interleave(count // 2)


class CroppedNet(nn.Module):
    """Table 1's network, with the crop after the rotation, so that no patch has empty corners.

    With fewer than 24 `angles`, each training batch takes an evenly spaced few at a random offset.
    """

    def __init__(self, angles=24, **options):
        super().__init__()
        paper, self.stride = op.nn.PaperNet(2, **options), len(ANGLES) // angles
        trunk = nn.Sequential(nn.ZeroPad2d((CROP - PATCH) // 2), paper.pool.trunk)
        self.pool, self.head = op.nn.TIPool(trunk, ANGLES, reduce=paper.pool.reduce), paper.head

    def forward(self, patches):
        offset = int(torch.randint(self.stride, ())) if self.training else 0
        self.pool.transforms = ANGLES[offset :: self.stride]
        return self.head(self.pool(patches))


class Protocol:
    def __init__(self, args):
        self.training, self.test = isbi(args.data)
        self.study = Study(args, self.training[0])

    def network(self, name, *, longer=1, larger=1, **options):
        """`longer` multiplies the steps and `larger` the batch."""
        args, patches = self.study.args, Patches(*self.training)
        steps, batch, _ = SCHEDULES[args.schedule]
        build, draw = lambda: CroppedNet(**options), lambda _: patches.balanced(batch * larger)
        return trained(self.study, name, build, draw, steps * longer, brief=args.schedule != "full")

    def errors(self, name, **options):
        """On test patches with both classes counting the same; and weighted as they are among all pixels.

        Training is balanced, so for the second the logits are shifted by the training sections' odds of a cell.
        """

        def measure():
            network, args = self.network(name, **options), self.study.args
            torch.manual_seed(0)
            patches, _ = Patches(*self.test).balanced(SCHEDULES[args.schedule][2])
            membrane, cell = logits(args, network, patches).diff(dim=1).view(2, -1).numpy()
            return tuple(
                float((membrane > -shift).mean() * (1 - share) + (cell <= -shift).mean() * share)
                for shift, share in ((0, 0.5), (logit(self.training[1].mean()), self.test[1].mean()))
            )

        return self.study.once(name, measure)
