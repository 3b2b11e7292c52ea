"""`orbitpool train`."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from typer import Option

from orbitpool.cli import options as o
from orbitpool.cli.inputs import Labelled, Labels, Masks, Reading, labelled, open_model
from orbitpool.cli.model_options import ModelOptions, Transformations
from orbitpool.cli.option_groups import changed_options
from orbitpool.cli.output import show, table, tell
from orbitpool.cli.scores import show_estimate
from orbitpool.cli.train_images import ImageTraining
from orbitpool.cli.writing import announce, claimed, protect
from orbitpool.errors import InputError
from orbitpool.io.outputs import work_path

if TYPE_CHECKING:
    from orbitpool.estimators.segmenter import TIPoolSegmenter
    from orbitpool.runtime.checkpoints import Checkpoints


def _fit_pixels(model: "TIPoolSegmenter", data: Labelled, checkpoints: "Checkpoints") -> None:
    empty = sum(mask is None for mask in data.y)
    show(f"{len(data.y) - empty} images with masks" + f", and {empty} that are all background" * bool(empty))
    model.fit(data.images, data.y, checkpoints=checkpoints)
    show(table(model.target_.training_summary()))
    if hasattr(model, "estimate_"):
        show_estimate("Held-out", model.estimate_)


def train(
    *,
    data: o.Data,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")] = Path("model.safetensors"),
    masks: Masks,
    transformations: Transformations,
    model_options: ModelOptions,
    image_training: ImageTraining,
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
    if image_training.start:
        chosen = changed_options(transformations) | changed_options(model_options) | {"--seed": seed}
        o.refuse_unused("--from, which keeps the model's own settings", chosen)
        model = open_model(image_training.start, device, settings)
    else:
        with_masks = masks.masks is not None
        model = model_options.estimator(with_masks=with_masks, transforms=transforms, random_state=seed, **settings)
    o.refuse_unused("a segmenter", image_training.given() if model.dense else {})
    checkpoints = Checkpoints(work_path(output, "checkpoints"), must_match=resume)
    with claimed(output, force, data, masks.masks, *image_training.extra_images or ()):
        dataset = labelled(model, data, "train", reading, labels, masks)
        protect(output, dataset.images, dataset.y, dataset.table)
        if not image_training.start:
            tell(f"Pooling over {transforms}: {len(transforms)} copies of each image")
        with process_group(device) as model.device:
            if model.dense:
                _fit_pixels(cast("TIPoolSegmenter", model), dataset, checkpoints)
            else:
                image_training.run(model, dataset, reading, checkpoints)
            if not rank():
                model.save(output)
                shutil.rmtree(checkpoints.folder, ignore_errors=True)  # Only now that the model is safe.
    announce(output)
