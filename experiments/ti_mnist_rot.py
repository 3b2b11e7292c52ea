"""TI-pooling, Table 2: mnist-rot-12k with Table 1's network and 24 rotations, beside the authors' training log."""

from public_sets import ROTATED_DATA, rotated_mnist
from study import Study, options, print_table
from ti_recipe import digits_error

import orbitpool as op

AUTHORS = {10: 2.29, 20: 2.21, 30: 1.78, 50: 1.48, 100: 1.46, 300: 1.23, 1200: 1.2}
EPOCHS = {"full": list(AUTHORS), "short": [10], "smoke": [1]}


def main(arguments=None):
    args = options(__doc__, ROTATED_DATA).parse_args(arguments)
    training, test, *_ = rotated_mnist(args)
    study = Study(args, training[0])
    rows = [
        (epoch, str(AUTHORS.get(epoch, "")), digits_error(study, "Table 1", op.nn.PaperNet, training, test, epoch))
        for epoch in EPOCHS[args.schedule]
    ]
    print_table(["Epoch", "The authors' error", "Ours"], rows)


if __name__ == "__main__":
    main()
