"""TI-pooling, Figure 2: membrane patches, each turned to the angle at which one feature is largest.

The feature is the one that says most for "membrane" on training patches. Alignment is the length of the mean of
the patches' doubled edge directions: 0 when they point everywhere, 1 when all are parallel.
"""

import torch
from isbi_protocol import ANGLES, CROP, PATCH, SCHEDULES, Patches, Protocol
from matplotlib.figure import Figure
from public_sets import ISBI_DATA
from study import options, print_table, save_figure

SHOWN = 12


def membranes(part, count):
    return Patches(*part).balanced(2 * count)[0][:count]


def centre(patches, side):
    return patches[:, 0].narrow(1, (PATCH - side) // 2, side).narrow(2, (PATCH - side) // 2, side)


def alignment(patches):
    down, right = torch.gradient(centre(patches, 12), dim=(1, 2))
    return float(torch.complex(right, down).square().sum((1, 2)).sgn().mean().abs())


@torch.no_grad()
def turned_for_one_feature(network, examples, patches):
    weight = network.head[-1].weight
    feature = ((weight[0] - weight[1]) * network.pool(examples).mean(0)).argmax()
    return torch.stack(ANGLES(patches))[network.pool.winners(patches)[:, feature], torch.arange(len(patches))]


def main(arguments=None):
    args = options(__doc__, ISBI_DATA).parse_args(arguments)
    protocol, count = Protocol(args), max(SHOWN, min(500, SCHEDULES[args.schedule][2]))
    network = protocol.network("TI-pooling with dropout", dropout=0.5).cpu()
    torch.manual_seed(0)
    given = membranes(protocol.test, count)
    turned = turned_for_one_feature(network, membranes(protocol.training, count), given)
    print_table(["", "As given", "Turned"], [("Alignment", f"{alignment(given):.2f}", f"{alignment(turned):.2f}")])
    figure = Figure((9, 1.7), layout="constrained")
    for row, patches, name in zip(figure.subplots(2, SHOWN), (given, turned), ("as given", "turned"), strict=True):
        for axes, patch in zip(row, centre(patches, CROP), strict=False):
            axes.imshow(patch, cmap="gray", vmin=-2, vmax=2)
            axes.set(xticks=[], yticks=[])
        row[0].set_ylabel(name)
    save_figure(args, figure, "canonical")


if __name__ == "__main__":
    main()
