"""The regions paper's pipeline: four pooling units, no root, no augmentation, and its ways of pooling."""

from public_sets import cifar
from study import Study, options, print_table

import orbitpool as op

POOLINGS = {
    "learned": {},
    "batches": {"code_batch": 40},
    "redundant batches": {"code_batch": 40, "redundancy": 2},
    "quadrants": {"regions": "quadrants"},
    "random": {"regions": "random"},
    "bag of features": {"regions": "global", "n_regions": 1},
}
SOLVERS = {
    "full": {"solver": "lbfgs", "max_iter": 3000, "alpha": [0.001, 0.01, 0.1]},
    "short": {"max_iter": 1000, "cv": 3},
    "smoke": {"max_iter": 4, "cv": 2},
}
LARGEST = {"full": 1600, "short": 1600, "smoke": 48}


def region_options(description, *, both=False):
    parser = options(description)
    parser.add_argument("--jobs", type=int, help="code batches or folds at a time")
    if both:
        parser.add_argument("--data100", help="CIFAR-100, where --data is CIFAR-10")
    return parser


class Cifar:
    def __init__(self, args, classes, path):
        self.training, self.test = cifar(classes, path, args)
        self.args, self.study = args, Study(args, self.training[0])

    def model(self, codes, pooling="learned", **changes):
        settings = {"n_regions": 4, "init": "quadrants", "root": False, "n_jobs": self.args.jobs}
        settings |= SOLVERS[self.args.schedule] | POOLINGS[pooling] | changes
        return op.RegionPoolClassifier(codes, **settings)

    def fitted(self, codes, pooling="learned", **changes):
        return self.study.fitted(_name(codes, pooling, changes), self.model(codes, pooling, **changes), *self.training)

    def accuracy(self, codes, pooling="learned", **changes):
        name = _name(codes, pooling, changes)
        return self.study.once(name, lambda: self.fitted(codes, pooling, **changes).score(*self.test))


def print_beside(paper, args, classes):
    """Each of the paper's poolings with the largest dictionary."""
    data = Cifar(args, classes, args.data)
    rows = [(pooling, theirs, data.accuracy(LARGEST[args.schedule], pooling)) for pooling, theirs in paper.items()]
    print_table(["", "The paper's accuracy", "Ours"], rows)


def _name(codes, pooling, changes):
    return ", ".join([f"{codes} codes", pooling, *(f"{key}={value}" for key, value in changes.items())])
