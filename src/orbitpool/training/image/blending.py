"""From each trunk's readers and their scores on held-out images to one calibrated network."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from orbitpool.nn.cascade import Cascade, EarlyStage, doubt
from orbitpool.nn.models import PooledNetwork
from orbitpool.nn.novelty import STRANGENESS
from orbitpool.targets.image import ImageTarget
from orbitpool.training.image.readers import Reader
from orbitpool.training.image.stages import ChosenStage, HeldOutTrunk, choose_stages
from orbitpool.training.memory import Examples, HeldOut
from orbitpool.training.novelty import calibrated, standardise

FROZEN_WEIGHT, SUITED = 1.2, 0.9  # A frozen trunk's weight beside all tuned ones, from this reliability upward.


class Blueprint(NamedTuple):
    """What blending needs to know about the trunks. A model keeps it, in order to be updated."""

    levels: list[int]
    """See `NoveltyShape.levels`."""
    frozen: list[bool]
    costs: list[float]
    """Each trunk's `TrunkSchedule.cost`; empty unless the network is a cascade."""


def prior_weights(reliabilities: Sequence[float | None]) -> np.ndarray:
    """How much each trunk counts before held-out images have their say, which in a small set is little. The mean is 1.

    A fine-tuned trunk has no reliability. Held-out images gave a frozen trunk that suits the images a little more
    weight than all fine-tuned ones together, and one that doesn't almost none.
    """
    tuned, weights = max(1, reliabilities.count(None)), np.ones(len(reliabilities))
    for index, reliability in enumerate(reliabilities):
        if reliability is not None:
            weights[index] = tuned * FROZEN_WEIGHT * np.clip(reliability / SUITED, 0.1, 1) ** 2
    return weights / weights.mean()


def _cross_fitted(target: ImageTarget, scores: np.ndarray, encoded: np.ndarray) -> np.ndarray:
    """Each image's blended outputs, with blending weights fitted on the other half of the images."""
    outputs, odd = np.zeros(scores.shape[1:]), np.arange(len(encoded)) % 2 == 1
    for half in odd, ~odd:
        outputs[half] = np.tensordot(target.blend(scores[:, ~half], encoded[~half]), scores[:, half], 1)
    return outputs


class Blender:
    """`readers` is by trunk and then by level. The `validation` examples hold what earlier readers made of them."""

    def __init__(
        self,
        readers: list[list[Reader]],
        prior: np.ndarray,
        validation: Examples,
        target: ImageTarget,
        blueprint: Blueprint,
    ) -> None:
        self.validation, self.target, self.blueprint = validation, target, blueprint
        self.readers = [dict(zip(blueprint.levels, own, strict=True)) for own in readers]
        self.outputs, self.strangeness = list[dict[int, Tensor]](), list[dict[int, Tensor]]()
        for own, scores in zip(self.readers, validation.by_trunk, strict=True):
            levels = dict(zip(own, scores.unbind(1), strict=True))
            self.outputs.append({n: found[:, :-STRANGENESS] for n, found in levels.items()})
            self.strangeness.append(
                {n: standardise(own[n].outliers, found[:, -STRANGENESS:]) for n, found in levels.items()}
            )
        self.every = [blueprint.levels[-1]] * len(readers)
        self.weighted = (
            prior[:, None, None] * torch.stack([own[self.every[0]] for own in self.outputs]).double().numpy()
        )
        self.prior, self.gains = prior, prior * target.blend(self.weighted, validation.encoded.numpy())

    def _early_stages(self) -> list[ChosenStage]:
        if not (self.blueprint.costs and self.target.exits_early):
            return []
        trunks = [
            HeldOutTrunk({level: gain * found for level, found in own.items()}, gain / self.gains.sum(), cost)
            for own, gain, cost in zip(self.outputs, self.gains.tolist(), self.blueprint.costs, strict=True)
        ]
        return choose_stages(trunks, self.target)

    def _head(self, turns: Sequence[int], gain: float = 1) -> dict[str, Tensor]:
        """A linear layer over the features of each trunk that has seen any turns."""
        parts = [(own[n], g) for own, n, g in zip(self.readers, turns, (gain * self.gains).tolist(), strict=True) if n]
        weight = torch.cat([g * reader.weight for reader, g in parts], dim=1)
        return {"weight": weight, "bias": torch.stack([g * reader.bias for reader, g in parts]).sum(0)}

    def _network(self, pools: Sequence[nn.Module], chosen: list[ChosenStage]) -> PooledNetwork:
        last = self._head(self.every)
        if not self.blueprint.costs:
            return PooledNetwork.with_head(pools, **last)
        heads = [self._head(stage.turns, stage.gain) for stage in chosen]
        stages = [
            EarlyStage(turns=list(stage.turns), features=head["weight"].shape[1], margin=stage.margin)
            for stage, head in zip(chosen, heads, strict=True)
        ]
        network = Cascade(pools, last["weight"].shape[1], self.target.outputs, stages, self.target.lead)
        layers = [*network.early_heads, network.head, network.rough_head]
        for layer, state in zip(layers, [*heads, last, self._head([1] * len(pools))], strict=True):
            layer.load_state_dict(state)
        return network

    def _validation_scores(self, stages: list[ChosenStage], real: Tensor) -> Tensor:
        """What the network would give the validation images: its outputs, and then their strangeness."""

        def with_strangeness(outputs: Tensor, turns: Sequence[int]) -> Tensor:
            parts = [own[n] for own, n in zip(self.strangeness, turns, strict=True) if n]
            return torch.cat([outputs.float(), torch.stack(parts).mean(0)], dim=1)

        last, rows = np.tensordot(self.gains / self.prior, self.weighted, 1), real.numpy()
        last[rows] = _cross_fitted(self.target, self.weighted[:, rows], self.validation.encoded.numpy()[rows])
        scores = with_strangeness(torch.from_numpy(last), self.every)
        for stage in reversed(stages):
            left = doubt(self.target.lead(stage.outputs, stage.outputs), stage.margin)
            scores = with_strangeness(stage.outputs, stage.turns).lerp(scores, left.float())
        return scores

    def finish(self, pools: Sequence[nn.Module], labelled: Examples) -> tuple[PooledNetwork, HeldOut]:
        """The network, and its answers for the validation images. `labelled` are the images that are familiar."""
        stages, real = self._early_stages(), ~self.validation.zoomed
        network, scores = self._network(pools, stages), self._validation_scores(stages, real)
        outliers = [[reader.outliers for reader in own.values()] for own in self.readers]
        strata = torch.from_numpy(self.target.strata(labelled.encoded.numpy()))
        network.novelty = calibrated(outliers, self.blueprint.levels, labelled.appearance, strata, scores, self.target)
        return network.eval(), HeldOut.of(self.validation[real], scores[real], network.novelty)
