"""`orbitpool evaluate`."""

import json

from orbitpool.cli import options as o
from orbitpool.cli.inputs import Labels, Masks, Reading, labelled, open_model
from orbitpool.cli.output import show, tell
from orbitpool.cli.scores import show_scores


def evaluate(
    *,
    model: o.Model,
    data: o.Data,
    masks: Masks,
    labels: Labels,
    as_json: o.AsJson = False,
    reading: Reading,
    device: o.Device = "auto",
) -> None:
    """Score a model on labelled images, and measure its invariance."""
    import orbitpool as op

    fitted = open_model(model, device, reading.settings() | masks.settings())
    scores = op.evaluate(fitted, *labelled(fitted, data, "test", reading, labels, masks)[:2])
    if seen := scores["training_images"]:
        warning = (
            f"The model was trained on at least {seen} of these {scores['images']} images, so the scores flatter it."
        )
        (tell if as_json else show)(f"Warning: {warning}\n")
    if as_json:
        show(json.dumps(scores))
    else:
        show_scores(fitted.target_, scores)
