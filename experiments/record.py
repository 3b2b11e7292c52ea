"""Rotated MNIST: `compact` at each effort, and its error against training time beside an e2cnn network.

Each point is a training of its own, with a schedule that ends there. Run it on an idle machine; a point that is
interrupted starts again, so that its time is whole.
"""

import sys
from functools import partial
from pathlib import Path

from public_sets import ROTATED_DATA, rotated_mnist
from study import Study, chart, options, print_table, save_figure
from ti_recipe import error_on_digits

import orbitpool as op

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
from timing import plain_epoch, timed

EFFORTS = {"full": ["quick", "standard", "thorough"], "short": ["quick", "standard", "thorough"], "smoke": ["quick"]}
PEER_EPOCHS = {"full": [1, 4, 24, 150, 1000], "short": [1, 4, 24], "smoke": [1]}


def ours(args, training, test, effort):
    model = op.TIPoolClassifier(op.rotations(24), backbone="compact", effort=effort, device=args.device, random_state=0)
    return timed(model.fit, *training)[1], 1 - model.score(*test)


def peer(args, training, test, epochs):
    import steerable

    network, seconds = timed(steerable.train, args, training, epochs)
    return seconds, error_on_digits(args, network, test)


def main(arguments=None):
    parser = options(__doc__, ROTATED_DATA)
    parser.add_argument("--tuning", action="store_true", help="score on the 8,000 digits outside the test draw")
    parser.add_argument("--no-peer", action="store_true")
    args = parser.parse_args(arguments)
    parts = rotated_mnist(args)
    if args.tuning and len(parts) < 3:
        parser.error("The original files have no tuning digits.")
    study, (scored, part) = Study(args, parts[0][0]), ("tuning", 2) if args.tuning else ("test", 1)
    curves = {"compact": (ours, EFFORTS), "e2cnn, epochs": (peer, PEER_EPOCHS)}
    axes, rows = chart(xlabel="training time, s", ylabel=f"{scored} error, %", xscale="log"), []
    for name, (measure, points) in list(curves.items())[: 2 - args.no_peer]:
        run = partial(measure, args, parts[0], parts[part])
        found = {key: study.once(f"{name} {key}, {scored}", partial(run, key)) for key in points[args.schedule]}
        rows += [(f"{name}: {key}", round(seconds), error) for key, (seconds, error) in found.items()]
        axes.plot(*zip(*((s, 100 * e) for s, e in found.values()), strict=True), marker="o", label=name.split(",")[0])
    print_table(["", "Seconds", "Error"], rows)
    if args.schedule != "smoke":
        print(f"A plain epoch is {study.once('plain epoch', plain_epoch):.0f} s.")
    axes.xaxis.get_major_locator().set_params(subs=(1, 2, 5))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params(which="minor", labelbottom=False)
    axes.set_ylim(bottom=0)
    axes.legend(frameon=False)
    save_figure(args, axes.figure, "record")


if __name__ == "__main__":
    main()
