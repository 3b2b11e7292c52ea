"""`orbitpool train`."""

import shutil
from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from orbitpool.cli import options as o
from orbitpool.cli.inputs import Labels, Masks, Reading, labelled
from orbitpool.cli.output import show, table, tell
from orbitpool.cli.scores import show_estimate
from orbitpool.cli.writing import announce, claimed, protect
from orbitpool.errors import InputError
from orbitpool.io.outputs import work_path


class Effort(StrEnum):
    quick = "quick"
    standard = "standard"
    thorough = "thorough"


class Regions(StrEnum):
    rings = "rings"
    average = "average"
    learned = "learned"


def _class_sizes(labels: Any, groups: Any) -> str:
    sizes = sorted(Counter(labels.tolist()).items())
    grouped = "" if groups is None else f", from {len(set(groups))} groups"
    heading = f"{len(labels)} images in {len(sizes)} classes{grouped}:\n"
    return heading + table([(f"  {name}", size) for name, size in sizes])


def _pair_count(masks: list[str | None]) -> str:
    empty = f", and {masks.count(None)} that are all background" if None in masks else ""
    return f"{len(masks) - masks.count(None)} images with masks{empty}"


def _mask_shares(model: Any) -> str:
    counts = model.fitted_.counts
    shares = [
        (value, f"{count / sum(counts):.1%}", "background" * (number == model.background_))
        for number, (value, count) in enumerate(zip(model.classes_.tolist(), counts, strict=True))
    ]
    return table([("mask value", "pixels", ""), *shares])


def _fit(model: Any, dataset: Any, output: Path, *, folds: int | None, device: str, resume: bool) -> None:
    """Train and save. The checkpoints are deleted only once the model has been written."""
    import orbitpool as op
    from orbitpool.training.checkpoints import Checkpoints
    from orbitpool.training.run import processes, rank

    images, labels, groups = dataset
    checkpoints = Checkpoints(work_path(output, "checkpoints"), must_match=resume)
    with o.fellow_processes(device) as model.device:
        if folds is not None:
            o.refuse_unused("several processes", {"--folds": processes() > 1})
            show_estimate(
                "Cross-validated accuracy", op.cross_validate(model, images, labels, folds=folds, groups=groups)
            )
        model.fit(images, labels, checkpoints=checkpoints, **{} if groups is None else {"groups": groups})
        if not rank():
            model.save(output)
            shutil.rmtree(checkpoints.folder, ignore_errors=True)


def train(
    *,
    data: o.Data,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")] = Path("model.safetensors"),
    masks: Masks,
    labels: Labels,
    rotations: Annotated[int, Option(help="How many angles to pool over; 1 for none.")] = 4,
    max_angle: Annotated[float | None, Option(help="Spread the angles from minus to plus this, not all round.")] = None,
    flips: Annotated[bool, Option(help="Also pool over the mirror image. Wrong for handed objects.")] = True,
    scales: Annotated[str | None, Option(help="Magnifications to pool over, such as 0.7,1,1.4.")] = None,
    backbone: Annotated[
        str, Option(help="auto (pretrained), compact (no download), paper, patches or a timm name.")
    ] = "auto",
    effort: Annotated[Effort, Option(help="How much work to do.")] = Effort.standard,
    finetune: Annotated[bool, Option(help="Train pretrained weights further.")] = True,
    regions: Annotated[
        Regions | None, Option(help="How a pretrained trunk is pooled over space.  [default: rings]")
    ] = None,
    codes: Annotated[int | None, Option(help="The dictionary's size for --backbone patches.")] = None,
    image_size: Annotated[int | None, Option(help="The side, in pixels, that a classifier works at.")] = None,
    folds: Annotated[int | None, Option(help="Also cross-validate a classifier with this many folds.")] = None,
    unlabelled: Annotated[str | None, Option(help="The mask value, or R,G,B, of pixels to leave out.")] = None,
    threshold: Annotated[float | None, Option(help="Take mask values from this up as foreground.")] = None,
    classes: Annotated[int | None, Option(help="Confirm how many classes the masks hold.")] = None,
    reading: Reading,
    seed: Annotated[int, Option(min=0, max=2**31 - 1, help="The same seed gives the same model on one machine.")] = 0,
    device: o.Device = "auto",
    resume: o.Resume = False,
    force: o.Force = False,
) -> None:
    """Train a classifier, or with --masks a segmenter."""
    if not data.exists():
        raise InputError(f"Can't read {data}: there is no such file or folder.")
    import orbitpool as op
    from orbitpool.io.datasets import table_of
    from orbitpool.training.recipes import CODES

    transforms = op.rotations(rotations, max_angle=max_angle)
    transforms = transforms * op.flips() if flips else transforms
    transforms = transforms * op.scales(*o.numbers(scales, float, "--scales")) if scales else transforms
    settings: dict[str, Any] = (
        reading.settings()
        | masks.settings()
        | {
            "transforms": transforms,
            "random_state": seed,
            "verbose": True,
        }
    )
    for_masks = {"--unlabelled": unlabelled, "--threshold": threshold, "--classes": classes}
    for_trunks = {"--regions": regions, "--no-finetune": not finetune}
    model: Any
    if masks.masks is not None:
        others = {"--folds": folds, "--codes": codes, "--image-size": image_size, "--projection": reading.projection}
        o.refuse_unused("a segmenter", for_trunks | others | {"--backbone": backbone not in ("auto", "compact")})
        skipped: Any = unlabelled and o.numbers(unlabelled, float, "--unlabelled")
        model = op.TIPoolSegmenter(
            effort=effort.value, unlabelled=skipped, threshold=threshold, n_classes=classes, **settings
        )
    elif backbone == "patches":
        o.refuse_unused("--backbone patches", for_masks | for_trunks | {"--regions": regions not in (None, "learned")})
        model = op.RegionPoolClassifier(
            CODES[effort.value] if codes is None else codes, image_size=image_size, **settings
        )
    else:
        o.refuse_unused(
            f"--backbone {backbone}",
            for_masks | {"--codes": codes} | (for_trunks if backbone in ("compact", "paper") else {}),
        )
        settings |= {"finetune": finetune, "regions": (regions or Regions.rings).value, "image_size": image_size}
        model = op.TIPoolClassifier(backbone=backbone, effort=effort.value, **settings)

    with claimed(output, force, data, masks.masks):
        images, targets, groups = dataset = labelled(model, data, "train", reading, labels, masks)
        protect(output, images, targets, table_of(data, "train"))
        show(_class_sizes(targets, groups) if masks.masks is None else _pair_count(targets))
        tell(f"Pooling over {transforms}: {len(transforms)} copies of each image")
        _fit(model, dataset, output, folds=folds, device=device, resume=resume)
    if masks.masks is None:
        show_estimate("Held-out accuracy", model.estimate_)
    else:
        show(_mask_shares(model))
    announce(output)
