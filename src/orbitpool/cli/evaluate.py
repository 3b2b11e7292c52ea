"""`orbitpool evaluate`."""

import json

from orbitpool.cli import options as o
from orbitpool.cli.output import show, tell
from orbitpool.cli.scores import show_classifier_scores, show_segmenter_scores


def evaluate(
    model: o.Model,
    data: o.Data,
    masks: o.Masks = None,
    as_json: o.AsJson = False,
    channels: o.Channels = None,
    channel_axis: o.ChannelAxis = None,
    projection: o.Projection = None,
    each_slice: o.EachSlice = False,
    device: o.Device = "auto",
) -> None:
    """Score a model on labelled images, and measure its invariance."""
    import orbitpool as op

    fitted = o.open_model(model, device, o.reading(channels, channel_axis, projection, each_slice))
    scores = op.evaluate(fitted, *o.labelled(fitted, data, masks, "test", each_slice)[:2])
    if seen := scores["training_images"]:
        warning = f"The model was trained on {seen} of these {scores['images']} images, so the scores flatter it."
        (tell if as_json else show)(f"Warning: {warning}\n")
    if as_json:
        show(json.dumps(scores))
        return
    (show_classifier_scores if masks is None else show_segmenter_scores)(scores)
    change = scores["invariance"]
    show(f"\nLargest change of a probability, on {change['images']} of the images")
    if change["exact"] is not None:
        show(f"  under the model's own quarter turns and flips  {change['exact']:.1e}")
    show(f"  at 15, 30 and 45 degrees                       {change['other_angles']:.3f}")
