"""Pooling regions, Table 4: CIFAR-100 with 1,600 codes."""

from regions_recipe import print_beside, region_options

PAPER = {"quadrants": "51.66", "batches": "56.29"}


def main(arguments=None):
    print_beside(PAPER, region_options(__doc__).parse_args(arguments), 100)


if __name__ == "__main__":
    main()
