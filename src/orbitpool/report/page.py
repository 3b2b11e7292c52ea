"""The report: gathers what the page shows, and fills the template."""

import base64
import io
from itertools import chain
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

from orbitpool.analysis.evaluation import with_checks
from orbitpool.estimators.predictor import Predictor
from orbitpool.inference.jobs import input_files
from orbitpool.io.atomic import PathLike, replacing
from orbitpool.io.images.sources import ImageInput
from orbitpool.io.masks.sources import mask_source
from orbitpool.io.models.description import as_rows, describe
from orbitpool.io.outputs import check_outputs
from orbitpool.report import plots
from orbitpool.report.findings import findings
from orbitpool.runtime.progress import progress


def _inline(picture: Figure | np.ndarray) -> str:
    buffer = io.BytesIO()
    if isinstance(picture, Figure):
        picture.savefig(buffer, format="webp", dpi=150, pil_kwargs={"quality": 90})
    else:
        Image.fromarray(picture).save(buffer, "webp", quality=90)
    return "data:image/webp;base64," + base64.b64encode(buffer.getvalue()).decode()


def write_report(
    model: Predictor, X: ImageInput, y: object, path: PathLike, *, title: str = "orbitpool report"
) -> None:
    """Write one self-contained HTML page on how a model does on labelled images."""
    images, target = model.as_images(X), model.target_
    sources = [images, mask_source(y)] if model.dense else [images]
    check_outputs([Path(path)], chain(model.files, *map(input_files, sources)), force=True)
    environment = Environment(loader=PackageLoader("orbitpool.report", ""), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"inline": _inline}
    with model.working():
        own = findings(target, model, images, y)
        scores = with_checks(own.scores, model, model.planes(images))
        with progress("Drawing the report", 1):
            page = environment.get_template(own.template).render(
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
    with replacing(path) as partial:
        partial.write_text(page, "utf-8", errors="replace")
