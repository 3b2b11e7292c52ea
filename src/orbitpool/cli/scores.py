"""Scores, as the commands print them."""

from typing import TYPE_CHECKING, Any

from orbitpool.cli.output import show, table

if TYPE_CHECKING:
    from orbitpool.estimators.estimate import Estimate


def _percent(share: float | None) -> str:
    return "not measured" if share is None else f"{share:.1%}"


def show_estimate(title: str, estimate: "Estimate | None") -> None:
    show(f"{title}: {estimate or 'not measured, with too few images or groups to spare'}")
    if estimate is None:
        return
    show(f"Majority baseline: {_percent(estimate.baseline)}, by always naming the commonest class")
    show(table([("  class", "recall"), *((f"  {name}", _percent(share)) for name, share in estimate.recall.items())]))
    if estimate.left_out:
        show(
            f"No image of {', '.join(map(repr, estimate.left_out))} could be held out: that takes four images of the "
            "class, which aren't all in one group or copies of each other."
        )


def show_classifier_scores(scores: dict[str, Any]) -> None:
    low, high = scores["interval"]
    show(
        f"Accuracy           {scores['accuracy']:.2%} (95% interval {low:.1%} to {high:.1%}, {scores['images']} images)"
    )
    show(f"Majority baseline  {scores['baseline']:.2%}, by always naming the commonest class")
    show(f"Balanced accuracy  {scores['balanced_accuracy']:.2%}")
    show(f"Calibration error  {scores['calibration_error']:.3f}")
    show("\nRecall and confusion: a row for each true class, a column for each predicted one")
    classes = zip(scores["classes"], scores["recall"], scores["confusion"], strict=True)
    rows = [(f"{number:>2} {name}", _percent(recall), *row) for number, (name, recall, row) in enumerate(classes, 1)]
    show(table([("", "recall", *range(1, len(rows) + 1)), *rows]))


def show_segmenter_scores(scores: dict[str, Any]) -> None:
    scored = (
        "all classes" if scores["background"] is None else f"all classes but the background, {scores['background']}"
    )
    show(f"Dice         {scores['dice']:.4f} (mean of {scored}; {scores['images']} images)")
    show(f"Pixel error  {scores['pixel_error']:.2%}\n")
    rows = zip(scores["classes"], scores["dice_by_class"], scores["iou_by_class"], strict=True)
    show(table([("class", "Dice", "IoU"), *((name, f"{dice:.4f}", f"{iou:.4f}") for name, dice, iou in rows)]))
