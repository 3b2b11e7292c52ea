"""Pooling regions, section 2.4: do batches of 40 codes converge in a fifth of the full model's iterations?

Under the paper's L-BFGS the objective is still creeping down at the limit, so this counts the iterations to come
near its last value. A batch is an independent model of 40 codes, and one such model stands for them.
"""

import numpy as np
from regions_recipe import Cifar, region_options
from study import print_table

SCHEDULES = {"full": (800, 50_000, 3000), "short": (200, 2000, 3000), "smoke": (48, 120, 4)}  # Codes, images, limit.


def main(arguments=None):
    args = region_options(__doc__).parse_args(arguments)
    data, (codes, count, limit), rows = Cifar(args, 10, args.data), SCHEDULES[args.schedule], []
    for name, size in {"learned": codes, "one batch": 40}.items():
        model = data.model(size, solver="lbfgs", max_iter=limit, alpha=None)
        model = data.study.fitted(f"convergence, {name}", model, *(part[:count] for part in data.training))
        curve = np.array(model.fitted_.curve[: model.n_iter_])
        rows.append((size, *(1 + (curve <= curve[-1] * near).argmax() for near in (1.1, 1.01)), model.n_iter_))
    print_table(["Codes", "Iterations to within 10%", "To within 1%", "In all"], rows)


if __name__ == "__main__":
    main()
