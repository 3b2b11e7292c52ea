"""Pooling regions, Table 4: CIFAR-100 with 1,600 codes."""

from regions_recipe import LARGEST, Cifar, region_options
from study import print_table

PAPER = {"quadrants": "51.66", "batches": "56.29"}


def main(arguments=None):
    args = region_options(__doc__).parse_args(arguments)
    data = Cifar(args, 100, args.data)
    rows = [(pooling, paper, data.accuracy(LARGEST[args.schedule], pooling)) for pooling, paper in PAPER.items()]
    print_table(["", "The paper's accuracy", "Ours"], rows)


if __name__ == "__main__":
    main()
