"""Pooling regions, section 2.4: do batches of 40 codes converge in a fifth of the full model's iterations?

Both run the paper's L-BFGS until the objective stops falling.
"""

from regions_recipe import Cifar, region_options
from study import print_table

SCHEDULES = {"full": (800, 50_000, 3000), "short": (200, 2000, 3000), "smoke": (48, 120, 4)}  # Codes, images, limit.


def main(arguments=None):
    args = region_options(__doc__).parse_args(arguments)
    data, (codes, count, limit), rows = Cifar(args, 10, args.data), SCHEDULES[args.schedule], []
    for pooling in "learned", "batches":
        model = data.model(codes, pooling, solver="lbfgs", max_iter=limit, alpha=None)
        model = data.study.fitted(f"convergence, {pooling}", model, *(part[:count] for part in data.training))
        rows.append((pooling, model.n_iter_, model.score(*data.test)))
    print_table(["", "Iterations", "Accuracy"], rows)


if __name__ == "__main__":
    main()
