"""TI-pooling, section 3.4: is one pass over Φ more than twice as fast as augmentation's 24 passes?

Each is timed with stock PyTorch layers and with orbitpool's, and with and without the optimiser's steps.
"""

import statistics
import timeit

import torch
import torch.nn.functional as F
from study import options, print_table
from ti_recipe import BATCH, precision

import orbitpool as op

SCHEDULES = {"full": (BATCH, 24, 10), "short": (BATCH, 24, 3), "smoke": (2, 2, 1)}  # Images, angles and rounds.


def main(arguments=None):
    args = options(__doc__, "not used").parse_args(arguments)
    batch, count, rounds = SCHEDULES[args.schedule]
    angles = op.rotations(count)
    images, labels = torch.randn(batch, 1, 32, 32, device=args.device), torch.randint(10, (batch,), device=args.device)
    network = op.nn.PaperNet(10, angles).to(args.device, memory_format=torch.channels_last)
    trunk, optimiser = network.pool.trunk, torch.optim.Adadelta(network.parameters())
    copies = torch.stack(angles(images))

    def seconds(features, passes, stepping):
        def run():
            for _ in range(passes):
                optimiser.zero_grad()
                with precision(args):
                    loss = F.cross_entropy(network.head(features()), labels)
                loss.backward()
                if stepping:
                    optimiser.step()
            return loss.item()  # Waits for a GPU.

        return statistics.median(timeit.repeat(run, number=1, repeat=rounds + 1)[1:])

    single = op.nn.TIPool(trunk, angles, reduce="augment")
    kinds = {
        "stock": (lambda: trunk(copies.flatten(0, 1)).view(count, batch, -1).max(0).values, lambda: trunk(copies[0])),
        "orbitpool": (lambda: network.pool(images), lambda: single(images)),
    }
    rows = []
    for kind, (pooled, augmented) in kinds.items():
        for stepping in True, False:
            one, many = seconds(pooled, 1, stepping), seconds(augmented, count, stepping)
            rows.append((kind, "with" if stepping else "without", f"{one:.2f}", f"{many:.2f}", f"{many / one:.1f}"))
    print_table(["Layers", "Adadelta", "One pass over Φ, s", f"{count} passes, s", "Ratio"], rows)


if __name__ == "__main__":
    main()
