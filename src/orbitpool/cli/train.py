"""`orbitpool train`."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from orbitpool.cli import options as o
from orbitpool.cli.inputs import Labelled, Labels, Masks, Reading, labelled
from orbitpool.cli.model_options import ModelOptions, Transformations
from orbitpool.cli.output import show, table, tell
from orbitpool.cli.scores import show_estimate
from orbitpool.cli.writing import announce, claimed, protect
from orbitpool.errors import InputError
from orbitpool.io.outputs import work_path

if TYPE_CHECKING:
    from orbitpool.estimators.image_predictor import ImagePredictor
    from orbitpool.estimators.segmenter import TIPoolSegmenter
    from orbitpool.runtime.checkpoints import Checkpoints


def _fit_images(model: "ImagePredictor", data: Labelled, checkpoints: "Checkpoints", folds: int | None) -> None:
    import orbitpool as op
    from orbitpool.runtime.processes import processes

    show(table(model.target_type.learn(data.y).training_summary()))
    if data.groups is not None:
        show(f"They come from {len(set(data.groups))} groups, each of which is held out whole or not at all.")
    if folds is not None:
        o.refuse_unused("several processes", {"--folds": processes() > 1})
        show_estimate("Cross-validated", op.cross_validate(model, data.images, data.y, folds=folds, groups=data.groups))
    model.fit(data.images, data.y, groups=data.groups, checkpoints=checkpoints)
    show_estimate("Held-out", model.estimate_)


def _fit_pixels(model: "TIPoolSegmenter", data: Labelled, checkpoints: "Checkpoints", folds: int | None) -> None:
    o.refuse_unused("a segmenter", {"--folds": folds})
    empty = sum(mask is None for mask in data.y)
    show(f"{len(data.y) - empty} images with masks" + f", and {empty} that are all background" * bool(empty))
    model.fit(data.images, data.y, checkpoints=checkpoints)
    show(table(model.target_.training_summary()))


def train(
    *,
    data: o.Data,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")] = Path("model.safetensors"),
    masks: Masks,
    transformations: Transformations,
    model_options: ModelOptions,
    folds: Annotated[int | None, Option(help="Also cross-validate a classifier with this many folds.")] = None,
    labels: Labels,
    reading: Reading,
    seed: Annotated[int, Option(min=0, max=2**31 - 1, help="The same seed gives the same model on one machine.")] = 0,
    device: o.Device = "auto",
    resume: o.Resume = False,
    force: o.Force = False,
) -> None:
    """Train a classifier, or with --masks a segmenter."""
    if not data.exists():
        raise InputError(f"Can't read {data}: there is no such file or folder.")
    from orbitpool.runtime.checkpoints import Checkpoints
    from orbitpool.runtime.processes import process_group, rank

    transforms, settings = transformations.members(), reading.settings() | masks.settings()
    model = model_options.estimator(
        with_masks=masks.masks is not None, transforms=transforms, random_state=seed, **settings
    )
    checkpoints = Checkpoints(work_path(output, "checkpoints"), must_match=resume)
    with claimed(output, force, data, masks.masks):
        dataset = labelled(model, data, "train", reading, labels, masks)
        protect(output, dataset.images, dataset.y, dataset.table)
        tell(f"Pooling over {transforms}: {len(transforms)} copies of each image")
        with process_group(device) as model.device:
            fit: Callable[..., None] = _fit_pixels if model.dense else _fit_images
            fit(model, dataset, checkpoints, folds)
            if not rank():
                model.save(output)
                shutil.rmtree(checkpoints.folder, ignore_errors=True)  # Only now that the model is safe.
    announce(output)
