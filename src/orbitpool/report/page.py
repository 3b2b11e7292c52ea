"""The report: gathers what the page shows, and fills the template."""

import base64
import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

from orbitpool.estimators import evaluation
from orbitpool.estimators.jobs import input_files
from orbitpool.estimators.overlap import foreground_dice
from orbitpool.estimators.segmenter import TIPoolSegmenter
from orbitpool.io.atomic import PathLike, replacing
from orbitpool.io.description import as_rows, describe
from orbitpool.io.mask_sources import mask_source
from orbitpool.io.outputs import check_outputs
from orbitpool.io.sources import Images
from orbitpool.nn.patch_pool import has_patches
from orbitpool.report import plots, probes, sheets
from orbitpool.report.pictures import displayable
from orbitpool.training.torch_state import torch_defaults

SHOWN = 24  # Pictures in a gallery, however many images there are: this bounds the page's size.


def _inline(picture: Figure | np.ndarray) -> str:
    buffer = io.BytesIO()
    if isinstance(picture, Figure):
        picture.savefig(buffer, format="webp", dpi=150, pil_kwargs={"quality": 90})
    else:
        Image.fromarray(picture).save(buffer, "webp", quality=90)
    return "data:image/webp;base64," + base64.b64encode(buffer.getvalue()).decode()


def _naming(images: Images) -> Callable[[int], str]:
    """Names from the folder that all the images share: the rest of a path is noise, and private."""
    names = [images.name(index) for index in range(len(images))]
    shared = os.path.commonprefix(names)  # noqa: RUF071
    start = max(shared.rfind("/"), shared.rfind("\\")) + 1
    return lambda index: names[index][start:]


def _classifier(model: Any, images: Images, y: Any) -> dict[str, Any]:
    true, names = evaluation.class_numbers(model, y), model.classes_.tolist()
    features, name = np.array(model.transform(images)), _naming(images)
    with model._predicting() as device:
        found = model.network_.head(torch.from_numpy(features).to(device)).cpu().double().softmax(1).numpy()
    scores, answers = evaluation.classifier_scores(found, true, model.classes_), found.argmax(1)
    confusion, surest = np.array(scores["confusion"]), np.argsort(-found.max(1), kind="stable")

    def card(index: int, *lines: str) -> dict[str, Any]:
        return {"picture": _inline(displayable(images[index], 192)), "file": name(index), "lines": lines}

    def share(part: int, whole: int) -> str:
        return f"{part / whole:.1%}" if whole else "–"

    wrong, right = (surest[(answers == true)[surest] == correct] for correct in (False, True))
    examples = right if len(right) else surest
    _, firsts = np.unique(true[examples], return_index=True)
    alike = examples[true[examples] == true[examples[0]]][:8]
    rows = zip(names, confusion.diagonal(), confusion.sum(1), confusion.sum(0), strict=True)
    patches = has_patches(model.network_)
    regions = patches or (model.regions == "learned" and len(getattr(model.network_.pools[-1].trunk, "pools", ())))
    return {
        "scores": scores,
        "columns": ["images", "recall", "precision"],
        "by_class": [(name, size, share(hits, size), share(hits, said)) for name, hits, size, said in rows],
        "calibration": plots.plot_calibration(model, images, y, probabilities=found),
        "matrix": len(names) > plots.LABELLED_CLASSES and plots.plot_confusion(model, images, y, probabilities=found),
        "wrong": len(wrong),
        "mistakes": [
            card(k, f"labelled {names[true[k]]}", f"predicted {names[answers[k]]}, {found[k].max():.0%}")
            for k in wrong[:SHOWN]
        ],
        "suspects": [
            card(k, f"labelled {names[true[k]]}", f"{votes} of its {count} nearest are {names[other]}")
            for k, other, votes, count in probes.mislabelled(features, true)[:SHOWN]
        ],
        "turning": plots.plot_turning(model, images.part([examples[len(examples) // 2]])),
        "canonical": len(model.transforms_) > 1 and sheets.plot_canonical(model, images.part(alike.tolist())),
        "evidence": sheets.plot_evidence(model, images.part(examples[np.sort(firsts)[:4]].tolist())),
        "dictionary": patches and sheets.plot_dictionary(model),
        "regions": regions and sheets.plot_regions(model),
    }


def _segmenter(model: TIPoolSegmenter, images: Images, y: Any) -> dict[str, Any]:
    images, masks = images.each_slice(), mask_source(y, images).each_slice()
    confusions, name = model.confusions(images, masks), _naming(images)
    scores, each = (
        evaluation.segmenter_scores(confusions, model.classes_, model.background_),
        [foreground_dice(c, model.background_) for c in confusions],
    )
    order, count = np.argsort(each).tolist(), min(3, (len(each) + 1) // 2)

    def overlay(index: int) -> dict[str, Any]:
        figure = sheets.plot_overlay(model, images.part([index]), masks.part([index]))
        return {"picture": figure, "file": name(index), "dice": each[index]}

    rows = zip(scores["classes"], confusions.sum((0, 2)), scores["dice_by_class"], scores["iou_by_class"], strict=True)
    return {
        "scores": scores,
        "columns": ["pixels", "Dice", "IoU"],
        "by_class": [(name, f"{size:,}", f"{dice:.3f}", f"{iou:.3f}") for name, size, dice, iou in rows],
        "matrix": False,
        "turning": plots.plot_turning(model, images.part([order[len(order) // 2]])),
        "overlays": {
            "The worst images": [overlay(k) for k in order[:count]],
            "The best images": [overlay(k) for k in order[: count - 1 : -1][:3]],
        },
    }


@torch_defaults()
def write_report(model: Any, X: Any, y: Any, path: PathLike, *, title: str = "orbitpool report") -> None:
    """Write one self-contained HTML page on how a classifier or segmenter does on labelled images."""
    images, segmenting = model._images(X), isinstance(model, TIPoolSegmenter)
    sources = [images, mask_source(y)] if segmenting else [images]
    check_outputs([Path(path)], (file for source in sources for file in input_files(source)), force=True)
    contents = (_segmenter if segmenting else _classifier)(model, images, y)
    environment = Environment(loader=PackageLoader("orbitpool.report", ""), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"inline": _inline}
    page = environment.get_template("page.html").render(
        title=title,
        segmenting=segmenting,
        training_images=evaluation.training_images(model, images.each_slice() if segmenting else images),
        training=plots.plot_training(model),
        invariance=evaluation.measured_invariance(model, images),
        made=as_rows(describe(model._header())),
        **contents,
    )
    with replacing(path) as partial:
        partial.write_text(page, "utf-8", errors="replace")
