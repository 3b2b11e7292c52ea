"""`orbitpool count`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from orbitpool.cli import options as o
from orbitpool.cli.inputs import FileColumn, Reading, open_model
from orbitpool.cli.writing import finish, protect


def count(
    *,
    model: o.Model,
    inputs: Annotated[
        list[str], Argument(help="A folder for each sample; or tables of files, or an .npz.", show_default=False)
    ],
    output: Annotated[Path, Option("--output", "-o", help="The CSV to write.")] = Path("counts.csv"),
    by: Annotated[str | None, Option(help="A table's column that says which sample each file belongs to.")] = None,
    reading: Reading,
    file_column: FileColumn = None,
    device: o.Device = "auto",
    resume: o.Resume = False,
    force: o.Force = False,
) -> None:
    """Count each class in each sample, corrected for the model's errors, with 95% intervals."""
    import orbitpool as op
    from orbitpool.io.datasets.samples import list_samples
    from orbitpool.runtime.processes import process_group

    fitted = open_model(model, device, reading.settings())
    protect(output, model, *inputs)
    files, samples = list_samples(inputs, file_column=file_column, sample_column=by)
    images = fitted.as_images(files)
    images = images.each_slice() if reading.each_slice else images
    samples = [samples[number] for number in images.origins()]
    with process_group(device) as fitted.device:
        finish(output, len(images), op.count_to_csv(fitted, images, samples, output, resume=resume, force=force))
