"""The part of the report that depends on the target. A target with nothing registered here gets the plain page."""

from collections.abc import Callable
from functools import singledispatch
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from orbitpool.analysis.neighbours import mislabelled
from orbitpool.estimators.image_predictor import ImageClassifier
from orbitpool.estimators.instances import TIPoolInstanceSegmenter
from orbitpool.estimators.predictor import Predictor
from orbitpool.estimators.segmenter import TIPoolSegmenter
from orbitpool.io.images.sources import Images
from orbitpool.io.masks.sources import mask_source
from orbitpool.nn import RegionPool
from orbitpool.nn.patches.pool import has_patches
from orbitpool.report import plots, sheets
from orbitpool.report.objects import plot_objects
from orbitpool.report.pictures import SHOWN, Cards
from orbitpool.targets.base import Scores, Target
from orbitpool.targets.classes import Classes
from orbitpool.targets.masks import PixelClasses, foreground_dice
from orbitpool.targets.object_matching import object_scores
from orbitpool.targets.objects import Objects
from orbitpool.training.labelled import check_one_label_each


class Findings(NamedTuple):
    scores: Scores
    typical: Images
    """The one image that is shown turning."""
    template: str = "page.html"
    """The page, or a template that extends it."""
    draw: Callable[[], dict[str, object]] = dict
    """Makes what that template adds."""


@singledispatch
def findings(target: Target, model: Predictor, images: Images, y: object) -> Findings:
    return Findings(model.measure(images, y), images.part([len(images) // 2]))


@findings.register(Classes)
def _class_findings(target: Classes, model: ImageClassifier, images: Images, y: ArrayLike) -> Findings:
    true, names, cards = target.encode(y), target.names, Cards(images)
    check_one_label_each(images, len(true))
    (probabilities, *_), features = model.assess_with_rough_features(images)
    answers, surest = target.choose(probabilities), np.argsort(-probabilities.max(1), kind="stable")
    wrong, right = (surest[(answers == true)[surest] == correct] for correct in (False, True))
    examples = right if len(right) else surest

    def card(index: int, verdict: str) -> dict[str, object]:
        return cards(index, f"labelled {names[true[index]]}", verdict)

    def draw() -> dict[str, object]:
        first_of_each_class = examples[np.sort(np.unique(true[examples], return_index=True)[1])]
        of_one_class, patches = examples[true[examples] == true[examples[0]]], has_patches(model.network_)
        pools_over_space = any(isinstance(part, RegionPool) for part in model.network_.modules())
        learned_regions = patches or (pools_over_space and model.get_params()["regions"] == "learned")
        return {
            "calibration": plots.plot_calibration(model, images, y, probabilities=probabilities),
            "wrong": len(wrong),
            "mistakes": [
                card(k, f"predicted {names[answers[k]]}, {probabilities[k, answers[k]]:.0%}") for k in wrong[:SHOWN]
            ],
            "suspects": [
                card(k, f"{votes} of its {count} nearest are {names[other]}")
                for k, other, votes, count in mislabelled(features, true)[:SHOWN]
            ],
            "canonical": len(model.transforms_) > 1
            and sheets.plot_canonical(model, images.part(of_one_class[:8].tolist())),
            "evidence": sheets.plot_evidence(model, images.part(first_of_each_class[:4].tolist())),
            "dictionary": patches and sheets.plot_dictionary(model),
            "regions": learned_regions and sheets.plot_regions(model),
        }

    scores = model.measure(images, y, activations=probabilities)
    return Findings(scores, images.part([examples[len(examples) // 2]]), "classes.html", draw)


@findings.register(PixelClasses)
def _mask_findings(target: PixelClasses, model: TIPoolSegmenter, images: Images, y: object) -> Findings:
    planes, masks = model.planes(images), mask_source(y, images).each_slice()
    confusions = model.confusions(planes, masks)
    dice = [foreground_dice(confusion, target.background) for confusion in confusions]

    def picture(index: int) -> Figure:
        return sheets.plot_overlay(model, planes.part([index]), masks.part([index]))

    return _worst_and_best(target.metrics(confusions.sum(0)), planes, "Dice", dice, picture)


@findings.register(Objects)
def _object_findings(target: Objects, model: TIPoolInstanceSegmenter, images: Images, y: object) -> Findings:
    planes, masks = model.planes(images), mask_source(y, images).each_slice()
    matchings = model.matchings(planes, masks)

    def picture(index: int) -> Figure:
        return plot_objects(model, planes.part([index]), masks.part([index]))

    each = [object_scores([matching])["ap50"] for matching in matchings]
    return _worst_and_best(object_scores(matchings), planes, "AP50", each, picture)


def _worst_and_best(
    scores: Scores, planes: Images, measure: str, each: list[float], picture: Callable[[int], Figure]
) -> Findings:
    """A segmenter's findings, from each plane's score by this measure."""
    order, count, file_name = np.argsort(each).tolist(), min(3, (len(each) + 1) // 2), Cards(planes).name

    def overlay(index: int) -> dict[str, object]:
        return {"picture": picture(index), "file": file_name(index), "score": f"{measure} {each[index]:.3f}"}

    def draw() -> dict[str, object]:
        worst, best = order[:count], order[: count - 1 : -1][:3]
        return {"overlays": {"The worst images": [*map(overlay, worst)], "The best images": [*map(overlay, best)]}}

    return Findings({"images": len(planes)} | scores, planes.part([order[len(order) // 2]]), "masks.html", draw)
