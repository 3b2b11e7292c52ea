"""What novelty, suggestions and unlabelled images are worth. Each draw trains its own models, and prints one row."""

import argparse
import json
from pathlib import Path

import numpy as np
from classification import read
from sklearn.metrics import roc_auc_score
from strangers import strangers

import orbitpool as op


def take(images, rows):
    return [images[row] for row in rows]


def draw_rows(labels, per_class, random):
    return np.concatenate(
        [random.permutation(np.flatnonzero(labels == name))[:per_class] for name in np.unique(labels)]
    )


class Draw:
    def __init__(self, folder, seed, effort, test_per_class):
        self.folder, self.seed, self.effort, self.random = folder, seed, effort, np.random.default_rng(seed)
        (self.images, self.labels), self.test = read(folder, "train"), read(folder, "test", test_per_class)
        self.classes = np.unique(self.labels)

    def fit(self, rows, **options):
        model = op.TIPoolClassifier(effort=self.effort, random_state=self.seed)
        return model.fit(take(self.images, rows), self.labels[rows], **options)

    def error(self, model):
        return 100 * (1 - model.score(*self.test))

    def novelty(self):
        """A quarter of the classes are left out of training. One of them at a time is then 2% of a pool."""
        unknown = self.random.permutation(self.classes)[: int(len(self.classes) / 4 + 0.5)]
        if len(self.classes) - len(unknown) < 2:
            return {}
        model, (images, labels) = self.fit(np.flatnonzero(~np.isin(self.labels, unknown))), self.test
        novelty, known = model.novelty(images), np.flatnonzero(~np.isin(labels, unknown))
        enrichments = []
        for name in unknown:
            rare = self.random.permutation(np.flatnonzero(labels == name))[: round(len(known) * 0.02 / 0.98)]
            chosen = op.suggest(model, take(images, [*rare, *known]), 20)
            enrichments.append(np.mean(chosen < len(rare)) / (len(rare) / (len(rare) + len(known))))
        auroc = roc_auc_score(np.isin(labels, unknown), novelty)
        return {"AUROC": auroc, "known flagged": np.mean(novelty[known] > 1), "enrichment": np.mean(enrichments)}

    def suggest(self, keep):
        """A first batch of five a class, then five rounds of two a class, beside 35 random images a class."""
        rows = op.suggest(None, self.images, 5 * len(self.classes))
        model = self.fit(rows)
        for _ in range(5):
            chosen = op.suggest(model, self.images, 2 * len(self.classes))
            model.update(take(self.images, chosen), self.labels[chosen])
            rows = np.r_[rows, chosen]
        errors = {"15 chosen, updated": self.error(model), "15 chosen": self.error(self.fit(rows))}
        peer = self.fit(draw_rows(self.labels, 35, self.random))
        if keep:
            peer.save(keep / f"{self.folder.name}-{self.seed}.safetensors")
        return errors | {"35 random": self.error(peer)}

    def unlabelled(self, per_class):
        """The pool is the other training images. The bad pool has Dirichlet(0.5) shares, and a fifth of strangers."""
        rows = draw_rows(self.labels, per_class, self.random)
        rest = np.setdiff1d(range(len(self.labels)), rows)
        shares = self.random.dirichlet([0.5] * len(self.classes))
        kept = self.random.random(len(rest)) < (shares / shares.max())[np.searchsorted(self.classes, self.labels[rest])]
        kinds = strangers(self.images, self.folder, max(1, kept.sum() // 28), self.seed)
        bad = take(self.images, rest[kept]) + [image for kind in kinds.values() for image in kind]
        pools = {"labelled only": None, "with the pool": take(self.images, rest), "with a bad pool": bad}
        return {name: self.error(self.fit(rows, unlabelled=pool)) for name, pool in pools.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["novelty", "suggest", "unlabelled"])
    parser.add_argument("sets", nargs="+", type=Path, help="folders with train/ and test/, side by side")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--effort", default="standard")
    parser.add_argument("--per-class", type=int, default=5, help="labelled images, for the part `unlabelled`")
    parser.add_argument("--test-per-class", type=int, help="score this many images of each class")
    parser.add_argument("--keep", type=Path, help="save the part `suggest`'s models of 35 random images in this folder")
    options = parser.parse_args()
    for folder in options.sets:
        for seed in options.seeds:
            part = getattr(Draw(folder, seed, options.effort, options.test_per_class), options.part)
            found = part(*{"unlabelled": [options.per_class], "suggest": [options.keep]}.get(options.part, []))
            print(
                json.dumps({"set": folder.name, "seed": seed} | {k: round(float(v), 3) for k, v in found.items()}),
                flush=True,
            )
