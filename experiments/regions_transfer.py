"""Pooling regions, Table 5: regions learned in batches on one CIFAR, under a linear SVM on the other."""

from regions_recipe import LARGEST, Cifar, region_options
from study import print_table

import orbitpool as op


def transferred(source, target, codes):
    def measure():
        return op.transfer_regions(source.fitted(codes, "batches"), *target.training).score(*target.test)

    return target.study.once(f"from {source.study.folder.name}", measure)


def main(arguments=None):
    args = region_options(__doc__, both=True).parse_args(arguments)
    ten, hundred, codes = Cifar(args, 10, args.data), Cifar(args, 100, args.data100), LARGEST[args.schedule]
    rows = [
        ("CIFAR-10", "CIFAR-100", "52.86", transferred(ten, hundred, codes)),
        ("CIFAR-100", "CIFAR-10", "80.35", transferred(hundred, ten, codes)),
    ]
    print_table(["Source", "Target", "The paper's accuracy", "Ours"], rows)


if __name__ == "__main__":
    main()
