"""`orbitpool report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from orbitpool.cli import options as o
from orbitpool.cli.inputs import Labels, Masks, Reading, labelled, open_model, unlabelled
from orbitpool.cli.option_groups import changed_options
from orbitpool.cli.writing import announce, claimed, finish, protect

if TYPE_CHECKING:
    from orbitpool.estimators.predictor import Predictor


def _has_none_of_the_classes(model: "Predictor", data: Path) -> bool:
    """Whether this is a folder with no label table, and no folder inside it that is named for one of the classes."""
    from orbitpool.estimators.image_predictor import ImageClassifier
    from orbitpool.io.datasets.labels import tidy
    from orbitpool.io.datasets.listing import Listing
    from orbitpool.io.datasets.reading import table_of

    if not (isinstance(model, ImageClassifier) and data.is_dir()) or table_of(data, "test"):
        return False
    folders = {tidy(name).casefold().removesuffix(".0") for names in Listing(data).images for name in names}
    return folders.isdisjoint(tidy(str(name)).casefold().removesuffix(".0") for name in model.classes_)


def report(
    *,
    model: o.Model,
    data: o.Data,
    output: Annotated[Path, Option("--output", "-o", help="The page to write.")] = Path("report.html"),
    masks: Masks,
    labels: Labels,
    reading: Reading,
    no_labels: Annotated[
        bool, Option("--unlabelled", help="DATA has no labels. A folder is taken so if it has none of the classes.")
    ] = False,
    training: Annotated[
        Path | None, Option(help="With unlabelled DATA: the training images, to show those that look mislabelled.")
    ] = None,
    device: o.Device = "auto",
    force: o.Force = False,
) -> None:
    """Write one self-contained HTML page on how a model does on labelled images, or on what unlabelled ones hold."""
    from orbitpool.report import write_collection_report, write_report

    fitted = open_model(model, device, reading.settings() | masks.settings())
    title, labels_named = f"{model.name} on {data.absolute().name}", any(changed_options(labels).values())
    if no_labels or (not labels_named and _has_none_of_the_classes(fitted, data)):
        protect(output, model, data, training)
        images = unlabelled(fitted, [str(data)], reading, labels.file_column)
        known = training and unlabelled(fitted, [str(training)], reading, None)
        finish(
            output,
            len(images),
            write_collection_report(fitted, images, output, training=known, title=title, force=force),
        )
        return
    o.refuse_unused("labelled images", {"--training": training})
    with claimed(output, force, model, data, masks.masks):
        dataset = labelled(fitted, data, "test", reading, labels, masks)
        protect(output, dataset.images, dataset.y, dataset.table)
        write_report(fitted, dataset.images, dataset.y, output, title=title)
    announce(output)
