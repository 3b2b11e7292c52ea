"""Scores, as the commands print them."""

from typing import TYPE_CHECKING

from orbitpool.cli.output import show, table

if TYPE_CHECKING:
    from orbitpool.targets import Scores, Target
    from orbitpool.targets.estimates import HeldOutEstimate


def show_estimate(how: str, estimate: "HeldOutEstimate | None") -> None:
    if estimate is None:
        show(f"{how} accuracy: not measured, with too few images or groups to spare")
        return
    show(f"{how} {estimate.measure}: {estimate}")
    for text in *estimate.notes(), table(estimate.breakdown()):
        show(text)


def show_scores(target: "Target", scores: "Scores") -> None:
    headlines = [("Images", scores["images"], ""), *target.headlines(scores)]
    width = max(len(name) for name, *_ in headlines) + 1
    for name, value, note in headlines:
        show(f"{name:{width}} {value} ({note})" if note else f"{name:{width}} {value}")
    if rows := target.breakdown(scores):
        show(f"\n{table(rows)}")
    if "confusion" in scores:
        show("\nConfusion: a row for each true class, a column for each predicted one")
        pairs = zip(scores["classes"], scores["confusion"], strict=True)
        rows = [(f"{number:>2} {name}", *row) for number, (name, row) in enumerate(pairs, 1)]
        show(table([("", *range(1, len(rows) + 1)), *rows]))
    change = scores["invariance"]
    show(f"\nLargest change of an output, on {change['images']} of the images")
    if change["exact"] is not None:
        show(f"  under the model's own quarter turns and flips  {change['exact']:.1e}")
    show(f"  at 15, 30 and 45 degrees                       {change['other_angles']:.3f}")
