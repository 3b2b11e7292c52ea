"""Pooling regions, Figure 1: CIFAR-10 accuracy against the dictionary's size, for six ways of pooling."""

from regions_recipe import POOLINGS, Cifar, region_options
from study import chart, print_table, save_figure

SIZES = {"full": [16, 32, 64, 100, 200, 400, 800, 1200, 1600], "short": [16, 64, 200, 1600], "smoke": [8, 48]}


def main(arguments=None):
    args = region_options(__doc__).parse_args(arguments)
    data, sizes, rows = Cifar(args, 10, args.data), SIZES[args.schedule], []
    axes = chart(xlabel="codes", ylabel="test accuracy, %", xscale="log")
    for pooling, settings in POOLINGS.items():
        found = {size: data.accuracy(size, pooling) for size in sizes if size > settings.get("code_batch", 0)}
        axes.plot(list(found), [100 * value for value in found.values()], marker="o", markersize=4, label=pooling)
        rows.append([pooling, *(found.get(size, "") for size in sizes)])
    print_table(["Codes", *sizes], rows)
    axes.set_xticks(sizes, sizes)
    axes.minorticks_off()
    axes.legend(frameon=False)
    save_figure(args, axes.figure, "dictionary-sizes")


if __name__ == "__main__":
    main()
