"""Pooling regions, Table 3: the two penalties on the regions, alone and together, with 200 codes on CIFAR-10."""

from regions_recipe import Cifar, region_options
from study import print_table

L2, SMOOTH = 1e-4, 3e-4
# The penalties, and the paper's cross-validated and test accuracy.
PENALTIES = {
    "free": ({"l2": 0, "smooth": 0}, "68.48", "69.59"),
    "l2": ({"l2": L2, "smooth": 0}, "67.86", "68.39"),
    "smooth": ({"l2": 0, "smooth": SMOOTH}, "73.36", "73.96"),
    "l2 + smooth": ({"l2": L2, "smooth": SMOOTH}, "70.42", "70.32"),
}
CODES = {"full": 200, "short": 200, "smoke": 8}


def main(arguments=None):
    args = region_options(__doc__).parse_args(arguments)
    data, codes, rows = Cifar(args, 10, args.data), CODES[args.schedule], []
    tried = data.fitted(codes, l2=[0, L2], smooth=[0, SMOOTH]).cv_results_
    for name, (penalties, validated, tested) in PENALTIES.items():
        best = max(result["accuracy"] for result in tried if penalties.items() <= result.items())
        rows.append((name, validated, best, tested, data.accuracy(codes, **penalties)))
    print_table(["", "The paper, cross-validated", "Ours", "The paper, test", "Ours"], rows)


if __name__ == "__main__":
    main()
