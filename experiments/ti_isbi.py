"""TI-pooling, Table 4: ISBI 2012 by patches, at equal numbers of transformed patches; and the dense segmenter.

The paper's augmentation takes 24 times as many steps as the others. A control gives it 24 times the batch.
"""

import numpy as np
from isbi_protocol import Protocol
from public_sets import ISBI_DATA
from study import options, print_table

import orbitpool as op

METHODS = {
    "MIL": ("8.9", {"pooling": "outputs"}),
    "augmentation": ("8.1", {"pooling": "augment", "dropout": 0, "longer": 24}),
    "augmentation, at equal steps": ("", {"pooling": "augment", "dropout": 0, "larger": 24}),
    "TI-pooling": ("7.4", {"dropout": 0}),
    "TI-pooling with dropout": ("7.0", {"dropout": 0.5}),
}
EFFORTS = {"full": "thorough", "short": "standard", "smoke": "quick"}


def dense_errors(protocol, effort):
    model = protocol.study.fitted("dense", op.TIPoolSegmenter(effort=effort), *protocol.training)
    images, labels = protocol.test
    wrong = np.stack(model.predict(images)) != labels
    return (wrong[labels == 0].mean() + wrong[labels == 1].mean()) / 2, wrong.mean()


def main(arguments=None):
    args = options(__doc__, ISBI_DATA).parse_args(arguments)
    protocol, effort = Protocol(args), EFFORTS[args.schedule]
    rows = [(name, paper, *protocol.errors(name, **settings)) for name, (paper, settings) in METHODS.items()]
    rows.append(
        (f"TIPoolSegmenter, {effort}", "", *protocol.study.once("dense", lambda: dense_errors(protocol, effort)))
    )
    print_table(["", "The paper's error", "Ours, balanced", "Ours, of all pixels"], rows)


if __name__ == "__main__":
    main()
