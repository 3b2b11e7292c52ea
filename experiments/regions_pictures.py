"""Pooling regions, Table 2: the four regions of two codes, under each penalty and from batches. Brighter is larger."""

import numpy as np
from matplotlib.figure import Figure
from regions_penalties import CODES, PENALTIES
from regions_recipe import LARGEST, Cifar, region_options
from study import save_figure


def main(arguments=None):
    args = region_options(__doc__, both=True).parse_args(arguments)
    ten, hundred = Cifar(args, 10, args.data), Cifar(args, 100, args.data100)
    few, many = CODES[args.schedule], LARGEST[args.schedule]
    models = {"quadrants": ten.fitted(few, "quadrants")}
    models |= {name: ten.fitted(few, **penalties) for name, (penalties, *_) in PENALTIES.items()}
    models |= {"batches, CIFAR-10": ten.fitted(many, "batches"), "batches, CIFAR-100": hundred.fitted(many, "batches")}
    figure = Figure((7, 0.72 * len(models)), layout="constrained")
    for row, (name, model) in zip(figure.subplots(len(models), 8), models.items(), strict=True):
        for axes, region in zip(row, np.concatenate(model.regions_[:2]), strict=True):
            axes.imshow(region, cmap="gray", vmin=0, vmax=region.max() or 1)
            axes.set(xticks=[], yticks=[])
        row[0].set_ylabel(name, rotation=0, ha="right", va="center")
    save_figure(args, figure, "regions")


if __name__ == "__main__":
    main()
