"""`orbitpool demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from orbitpool.cli import options as o
from orbitpool.cli.output import show, table

DIGITS = 0, 1, 3, 4, 7  # Those that no turn makes into another.
TRAINING, TEST, SIDE, SHOWN = 100, 40, 28, "4"


def demo(
    output: Annotated[Path, Option("--output", "-o", help="The folder to write into.")] = Path("orbitpool-demo"),
    device: o.Device = "auto",
    force: o.Force = False,
) -> None:
    """Train on upright digits, then classify turned ones. Needs no download."""
    model_path = output / "model.safetensors"
    o.check_output(model_path, force)
    import numpy as np
    from PIL import Image
    from sklearn.datasets import load_digits

    import orbitpool as op
    from orbitpool.report.plots import plot_turning

    digits, random = load_digits(), np.random.default_rng(0)
    for digit in DIGITS:
        for number, pixels in enumerate(digits.images[digits.target == digit][: TRAINING + TEST]):
            image = Image.new("L", (SIDE, SIDE))
            image.paste(
                Image.fromarray((pixels * 255 / 16).astype(np.uint8)).resize((20, 20), Image.Resampling.BICUBIC), (4, 4)
            )
            folder = output / ("train" if number < TRAINING else "test") / str(digit)
            folder.mkdir(parents=True, exist_ok=True)
            image.rotate(random.uniform(0, 360) * (number >= TRAINING), Image.Resampling.BILINEAR).save(
                folder / f"{number:03}.png"
            )
    training, test = op.read_dataset(output / "train"), op.read_dataset(output / "test")
    show(f"Training on {len(training.labels)} upright digits (the UCI set of Alpaydin and Kaynak, from scikit-learn).")
    model = op.TIPoolClassifier(
        op.rotations(12), backbone="compact", effort="quick", device=device, random_state=0, verbose=True
    )
    model.fit(training.images, training.labels).set_params(verbose=False).save(model_path)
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
