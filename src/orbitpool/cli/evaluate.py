"""`orbitpool evaluate`."""

import json

from orbitpool.cli import options as o
from orbitpool.cli.inputs import Labels, Masks, Reading, labelled, open_model
from orbitpool.cli.output import show, tell
from orbitpool.cli.scores import show_classifier_scores, show_segmenter_scores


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
        warning = f"The model was trained on {seen} of these {scores['images']} images, so the scores flatter it."
        (tell if as_json else show)(f"Warning: {warning}\n")
    if as_json:
        show(json.dumps(scores))
        return
    (show_classifier_scores if masks.masks is None else show_segmenter_scores)(scores)
    change = scores["invariance"]
    show(f"\nLargest change of a probability, on {change['images']} of the images")
    if change["exact"] is not None:
        show(f"  under the model's own quarter turns and flips  {change['exact']:.1e}")
    show(f"  at 15, 30 and 45 degrees                       {change['other_angles']:.3f}")
