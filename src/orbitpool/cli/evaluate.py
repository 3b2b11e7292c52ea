"""`orbitpool evaluate`."""

import json
from typing import Any

from orbitpool.cli import options as o
from orbitpool.cli.output import show, table


def _show_classifier(scores: dict[str, Any]) -> None:
    low, high = scores["interval"]
    show(
        f"Accuracy           {scores['accuracy']:.2%} (95% interval {low:.1%} to {high:.1%}, {scores['images']} images)"
    )
    show(f"Balanced accuracy  {scores['balanced_accuracy']:.2%}")
    show(f"Calibration error  {scores['calibration_error']:.3f}")
    show("\nConfusion: a row for each true class, a column for each predicted one")
    rows = [
        (f"{k:>2} {name}", *row)
        for k, (name, row) in enumerate(zip(scores["classes"], scores["confusion"], strict=True), 1)
    ]
    show(table([("", *range(1, len(rows) + 1)), *rows]))


def _show_segmenter(scores: dict[str, Any]) -> None:
    show(f"Dice         {scores['dice']:.4f} (mean of the classes after the first, {scores['images']} images)")
    show(f"Pixel error  {scores['pixel_error']:.2%}\n")
    rows = zip(scores["classes"], scores["dice_by_class"], scores["iou_by_class"], strict=True)
    show(table([("class", "Dice", "IoU"), *((name, f"{dice:.4f}", f"{iou:.4f}") for name, dice, iou in rows)]))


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
    if as_json:
        show(json.dumps(scores))
        return
    (_show_classifier if masks is None else _show_segmenter)(scores)
    change = scores["invariance"]
    show(f"\nLargest change of a probability, on {change['images']} of the images")
    if change["exact"] is not None:
        show(f"  under the model's own quarter turns and flips  {change['exact']:.1e}")
    show(f"  at 15, 30 and 45 degrees                       {change['other_angles']:.3f}")
