"""Pooling regions, Table 1: CIFAR-10 with 1,600 codes."""

from regions_recipe import LARGEST, Cifar, region_options
from study import print_table

PAPER = {"quadrants": "77.9", "batches": "79.6", "redundant batches": "80.02"}


def main(arguments=None):
    args = region_options(__doc__).parse_args(arguments)
    data = Cifar(args, 10, args.data)
    rows = [(pooling, paper, data.accuracy(LARGEST[args.schedule], pooling)) for pooling, paper in PAPER.items()]
    print_table(["", "The paper's accuracy", "Ours"], rows)


if __name__ == "__main__":
    main()
