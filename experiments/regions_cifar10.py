"""Pooling regions, Table 1: CIFAR-10 with 1,600 codes."""

from regions_recipe import print_beside, region_options

PAPER = {"quadrants": "77.9", "batches": "79.6", "redundant batches": "80.02"}


def main(arguments=None):
    print_beside(PAPER, region_options(__doc__).parse_args(arguments), 10)


if __name__ == "__main__":
    main()
