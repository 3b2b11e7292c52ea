"""TI-pooling, Figure 3: the error on ISBI 2012 against the number of angles in Φ, at equal steps."""

from isbi_protocol import Protocol
from public_sets import ISBI_DATA
from study import chart, options, print_table, save_figure

SIZES = {"full": [1, 2, 3, 4, 6, 8, 12, 24], "short": [1, 4, 8, 24], "smoke": [1, 24]}


def main(arguments=None):
    args = options(__doc__, ISBI_DATA).parse_args(arguments)
    protocol, sizes = Protocol(args), SIZES[args.schedule]
    names = [f"{size} angles" for size in sizes[:-1]] + ["TI-pooling"]  # The last is Table 4's.
    errors = [protocol.errors(name, angles=size, dropout=0)[0] for name, size in zip(names, sizes, strict=True)]
    print_table(["Angles", *sizes], [("Balanced error", *errors)])
    axes = chart(xlabel="angles in Φ", ylabel="balanced error, %", xticks=sizes)
    axes.plot(sizes, [100 * error for error in errors], marker="o")
    save_figure(args, axes.figure, "set-size")


if __name__ == "__main__":
    main()
