"""The report: gathers what the page shows, and fills the template."""

from itertools import chain
from pathlib import Path

from orbitpool.analysis.evaluation import with_checks
from orbitpool.estimators.predictor import Predictor
from orbitpool.inference.jobs import input_files
from orbitpool.io.atomic import PathLike
from orbitpool.io.images.sources import ImageInput
from orbitpool.io.masks.sources import mask_source
from orbitpool.io.models.description import as_rows, describe
from orbitpool.io.outputs import check_outputs
from orbitpool.report import plots
from orbitpool.report.findings import findings
from orbitpool.report.rendering import write_page
from orbitpool.runtime.progress import progress


def write_report(
    model: Predictor, X: ImageInput, y: object, path: PathLike, *, title: str = "orbitpool report"
) -> None:
    """Write one self-contained HTML page on how a model does on labelled images."""
    images, target = model.as_images(X), model.target_
    sources = [images, mask_source(y)] if model.dense else [images]
    check_outputs([Path(path)], chain(model.files, *map(input_files, sources)), force=True)
    with model.working():
        own = findings(target, model, images, y)
        scores = with_checks(own.scores, model, model.planes(images))
        with progress("Drawing the report", 1):
            write_page(
                own.template,
                path,
                title=title,
                scores=scores,
                headlines=target.headlines(scores),
                breakdown=target.breakdown(scores),
                matrix=len(scores.get("confusion", ())) > plots.LABELLED_CLASSES and plots.confusion_figure(scores),
                training=plots.plot_training(model),
                turning=plots.plot_turning(model, own.typical),
                made=as_rows(describe(model.header())),
                **own.draw(),
            )
