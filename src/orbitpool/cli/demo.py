"""`orbitpool demo`."""

import io
from pathlib import Path
from typing import Annotated

from typer import Option

from orbitpool.cli import options as o
from orbitpool.cli.output import show, table
from orbitpool.cli.writing import claimed
from orbitpool.errors import InputError
from orbitpool.io.outputs import check_outputs

DIGITS = 0, 1, 3, 4, 7  # Those that no turn makes into another.
TRAINING, TEST, SIDE, SHOWN = 100, 40, 28, "4"


def _digits(output: Path) -> dict[Path, bytes]:
    """The demo's PNG files, by their paths: upright for training, and at random angles for testing."""
    import numpy as np
    from PIL import Image
    from sklearn.datasets import load_digits

    digits, random, files = load_digits(), np.random.default_rng(0), {}
    for digit in DIGITS:
        for number, pixels in enumerate(digits.images[digits.target == digit][: TRAINING + TEST]):
            image, small = Image.new("L", (SIDE, SIDE)), Image.fromarray((pixels * 255 / 16).astype(np.uint8))
            image.paste(small.resize((20, 20), Image.Resampling.BICUBIC), (4, 4))
            angle = random.uniform(0, 360) * (number >= TRAINING)
            image.rotate(angle, Image.Resampling.BILINEAR).save(encoded := io.BytesIO(), "png")
            files[output / ("train" if number < TRAINING else "test") / f"{digit}/{number:03}.png"] = encoded.getvalue()
    return files


def _write_digits(output: Path) -> None:
    """Never into somebody's own data set, which would lose images or gain classes."""
    from orbitpool.io.datasets.listing import is_clutter

    files = _digits(output)
    for path in (path for split in ("train", "test") for path in (output / split).rglob("*")):
        if path.is_file() and not is_clutter(path.name) and (path not in files or path.read_bytes() != files[path]):
            raise InputError(f"{path} is not one of the demo's images. Give the demo a folder of its own with -o.")
    for path, contents in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents)


def demo(
    output: Annotated[Path, Option("--output", "-o", help="The folder to write into.")] = Path("orbitpool-demo"),
    device: o.Device = "auto",
    force: o.Force = False,
) -> None:
    """Train on upright digits, then classify turned ones. Needs no download."""
    with claimed(output / "model.safetensors", force):
        check_outputs([output / "predictions.csv", output / "turning.png"], [], force=force)
        _write_digits(output)
        _train_and_show(output, device)


def _train_and_show(output: Path, device: str) -> None:
    from PIL import Image

    import orbitpool as op
    from orbitpool.report.plots import plot_turning

    training, test = op.read_dataset(output / "train"), op.read_dataset(output / "test")
    show(f"Training on {len(training.labels)} upright digits (the UCI set of Alpaydin and Kaynak, from scikit-learn).")
    model = op.TIPoolClassifier(op.rotations(12), backbone="compact", effort="quick", device=device, random_state=0)
    model.fit(training.images, training.labels).save(output / "model.safetensors")
    op.predict_to_csv(model, test.images, output / "predictions.csv")
    show(f"Accuracy on {len(test.labels)} other digits, at random angles: {model.score(test.images, test.labels):.1%}")

    example, angles = str(test.images[list(test.labels).index(SHOWN)]), (0, 17, 45, 90, 133, 180, 225, 270, 311)
    with Image.open(example) as image:
        found = model.predict_proba([image.rotate(angle, Image.Resampling.BILINEAR) for angle in angles])
    rows = [(angle, model.classes_[row.argmax()], f"{row.max():.6f}") for angle, row in zip(angles, found, strict=True)]
    show(f"\nOne image of a {SHOWN}, turned. Quarter turns change nothing at all:")
    show(table([("angle", "answer", "probability"), *rows]))
    plot_turning(model, example).savefig(output / "turning.png", dpi=130)
    show(f"\nWrote {output}: the images, model.safetensors, predictions.csv and turning.png")
