"""TI-pooling, Table 3: MNIST turned by up to 90° either way, with 13 angles; and `compact` on the same digits."""

from functools import partial

from public_sets import half_rotated_mnist
from study import Study, options, print_table
from ti_recipe import digits_error

import orbitpool as op

SCHEDULES = {"full": (360, "thorough"), "short": (1, "standard"), "smoke": (1, "quick")}


def main(arguments=None):
    args = options(__doc__).parse_args(arguments)
    (epochs, effort), angles = SCHEDULES[args.schedule], op.rotations(13, max_angle=90)
    training, test = half_rotated_mnist(args)
    study, build = Study(args, training[0]), partial(op.nn.PaperNet, 10, angles)
    paper = digits_error(study, "Table 1", build, training, test, epochs, brief=args.schedule != "full")
    model = op.TIPoolClassifier(angles, backbone="compact", effort=effort)
    compact = study.once("compact", lambda: 1 - study.fitted("compact", model, *training).score(*test))
    rows = [(f"Table 1's network, {epochs} epochs", "0.8", paper), (f"compact, {effort}", "0.7 (STN)", compact)]
    print_table(["", "The paper's error", "Ours"], rows)


if __name__ == "__main__":
    main()
