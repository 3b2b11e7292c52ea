"""Fill a page's template, with its pictures inline."""

import base64
import io

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

from orbitpool.io.atomic import PathLike, replacing
from orbitpool.runtime.progress import progress


def _inline(picture: Figure | np.ndarray) -> str:
    buffer = io.BytesIO()
    if isinstance(picture, Figure):
        picture.savefig(buffer, format="webp", dpi=150, pil_kwargs={"quality": 90})
    else:
        Image.fromarray(picture).save(buffer, "webp", quality=90)
    return "data:image/webp;base64," + base64.b64encode(buffer.getvalue()).decode()


def write_page(template: str, path: PathLike, **shown: object) -> None:
    environment = Environment(loader=PackageLoader("orbitpool.report", ""), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"inline": _inline}
    with progress("Drawing the report", 1):
        page = environment.get_template(template).render(**shown)
    with replacing(path) as partial:
        partial.write_text(page, "utf-8", errors="replace")
