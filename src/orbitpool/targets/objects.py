"""Numbered objects, which may touch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from orbitpool.runtime.processes import summed_over_processes
from orbitpool.targets.base import DenseTarget, Headline, Scores, TextTable
from orbitpool.targets.estimates import MetricsEstimate
from orbitpool.targets.object_decoding import Decoding
from orbitpool.targets.object_maps import DEPTH, FLOW, INSIDE, UNKNOWN_WEIGHT, WEIGHT
from orbitpool.targets.object_matching import Matching, object_scores
from orbitpool.targets.object_sizes import ObjectSizes

LEAST_GAIN = 2  # A setting of the decoding changes only if that is worth about this many held-out objects.
MISTAKES = {
    "missed": "true objects with no match",
    "merged": "true objects that were joined to a neighbour",
    "split": "true objects that were cut into several",
    "invented": "predicted objects with no match",
}


class Objects(DenseTarget):
    """Encoded labels are `object_maps`. Outputs are the logits of being inside and of the depth, and then the flow."""

    task = "objects"
    activation_name = "maps"
    ends_in_vector = True

    sizes: ObjectSizes
    decoding: Decoding
    estimate: MetricsEstimate | None = None

    @classmethod
    def of(cls, sizes: ObjectSizes) -> "Objects":
        steps, reach = round(1.5 * sizes.length) + 10, max(1, round(1 / sizes.scale))
        return cls(sizes=sizes, decoding=Decoding(steps=steps, least_area=int(sizes.small_area / 2), reach=reach))

    @property
    def outputs(self) -> int:
        return 4

    def strata(self, labels: Tensor) -> list[Tensor]:
        inside = labels[INSIDE] > 0
        return [~inside & (labels[WEIGHT] > 2 * UNKNOWN_WEIGHT), inside]

    def as_channels(self, labels: Tensor) -> Tensor:
        return labels

    def loss(self, outputs: Tensor, channels: Tensor) -> Tensor:
        outputs, weight = outputs.float().contiguous(), channels[:, WEIGHT]
        scalars = F.binary_cross_entropy_with_logits(outputs[:, :2], channels[:, INSIDE : DEPTH + 1], reduction="none")
        error = (
            scalars[:, 0]
            + 2 * scalars[:, 1]
            + channels[:, INSIDE] * (outputs[:, 2:] - channels[:, FLOW]).square().sum(1)
        )
        total, count = summed_over_processes(torch.stack([(weight * error).sum(), weight.sum()]))
        return total / count.clamp(min=1)

    def activation(self, outputs: Tensor) -> Tensor:
        return torch.cat([outputs[:, :2].sigmoid(), outputs[:, 2:]], dim=1)

    def choose_decoding(self, maps: Sequence[np.ndarray], true: Sequence[np.ndarray]) -> None:
        """Try each setting in turn on held-out images' activations, and record the scores of the best."""

        def scores_of(decoding: Decoding) -> Scores:
            return object_scores([Matching.of(t, decoding(m)) for m, t in zip(maps, true, strict=True)])

        def worth(scores: Scores) -> float:
            return (scores["ap50"] + scores["ap"]) / 2 * scores["objects"]

        first, best = self.decoding, scores_of(self.decoding)
        choices = {
            "core": (0.5, 0.6, 0.7, 0.8),
            "reach": (0, 2 * first.reach, 4 * first.reach),
            "least_depth": (0.3, 0.65, 0.8),
            "inside": (0.3, 0.5, 0.6),
            "least_area": (first.least_area // 2, 3 * first.least_area // 2, 3 * first.least_area),
        }
        for name, values in choices.items():
            others = [self.decoding.model_copy(update={name: value}) for value in values]
            other, scores = max(((other, scores_of(other)) for other in others), key=lambda pair: worth(pair[1]))
            if worth(scores) >= worth(best) + LEAST_GAIN:
                self.decoding, best = other, scores
        shown = {name: best[name] for name in ("ap50", "ap", "f1", "objects")}
        self.estimate = MetricsEstimate(scores=shown, images=len(maps))

    def headlines(self, scores: Scores) -> list[Headline]:
        return [
            Headline("AP50", f"{scores['ap50']:.4f}", "TP / (TP + FP + FN), at an overlap of 0.5"),
            Headline("AP", f"{scores['ap']:.4f}", "its mean over overlaps from 0.5 to 0.9"),
            Headline("F1", f"{scores['f1']:.4f}", "at an overlap of 0.5"),
            Headline("Count error", f"{scores['count_error']:.2f}", "objects an image, on average"),
        ]

    def breakdown(self, scores: Scores) -> TextTable:
        totals = [("true", f"{scores['objects']:,}", ""), ("predicted", f"{scores['predicted']:,}", "")]
        return [("objects", "number", ""), *totals, *((k, f"{scores[k]:,}", text) for k, text in MISTAKES.items())]

    def training_summary(self) -> TextTable:
        sizes = self.sizes
        return [("objects", "usual diameter"), (f"{sizes.count:,}", f"{sizes.diameter:.0f} pixels")]

    def description(self) -> dict[str, Any]:
        return {"objects": self.sizes.count, "diameter": round(self.sizes.diameter, 1)}

    def main_activation(self, activations: np.ndarray) -> tuple[np.ndarray, str]:
        return activations[:, 0], "mean probability\nof an object"
