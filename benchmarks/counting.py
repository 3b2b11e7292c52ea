"""A saved classifier's counts beside QuaPy's, its flags for strangers and changed samples, and its recalls."""

import argparse
import copy
import json
import warnings
from pathlib import Path

import numpy as np
from classification import read
from quapy.method.aggregative import EMQ, PACC, KDEyML
from scipy.ndimage import gaussian_filter
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from strangers import strangers

import orbitpool as op
from orbitpool.analysis.counts import Counter
from orbitpool.estimators.image_predictor import Assessment

SAMPLE_SIZE = 1000
CHANGES = {
    "darker": lambda image: image * 0.75,
    "gamma": lambda image: 255 * (image / 255) ** 0.7,
    "blur": lambda image: gaussian_filter(image, (1, 1, 0)[: image.ndim]),
    "tint": lambda image: image * [1.1, 1, 0.9] if image.shape[2:] == (3,) else None,
}


class GivenProbabilities(ClassifierMixin, BaseEstimator):
    """Its input is the probabilities already."""

    def fit(self, X, y):
        self.classes_ = np.arange(X.shape[1])
        return self

    def predict_proba(self, X):
        return X

    def predict(self, X):
        return X.argmax(1)


def counts(model, found, true, samples):
    """Mean absolute errors, in images a class. Samples have Dirichlet(0.5) shares, and are drawn with replacement."""
    held_out, classes, counter = model.memory_.held_out, len(model.classes_), Counter(model)
    known = softmax(held_out.outputs.astype(float), axis=1), held_out.encoded
    given = {"classifier": GivenProbabilities().fit(*known), "fit_classifier": False, "val_split": known}
    peers = {peer.__name__: peer(**given).fit(*known) for peer in (EMQ, PACC, KDEyML)}
    random, errors, covered, changed = np.random.default_rng(0), [], [], []
    for shares in random.dirichlet([0.5] * classes, samples):
        sizes = random.multinomial(SAMPLE_SIZE, shares)
        rows = np.concatenate([random.choice(np.flatnonzero(true == number), n) for number, n in enumerate(sizes)])
        table, probabilities = (
            counter.rows("", Assessment(*(part[rows] for part in found))),
            softmax(found.outputs[rows], 1),
        )
        estimate, low, high = (np.array([row[name] for row in table[:classes]]) for name in ("estimate", "low", "high"))
        answers = [np.bincount(probabilities.argmax(1), minlength=classes), estimate]
        answers += [SAMPLE_SIZE * peer.predict(probabilities) for peer in peers.values()]
        errors.append(np.abs(answers - sizes).mean(1))
        covered.append(np.mean((low <= sizes) & (sizes <= high)))
        changed.append(table[0]["changed"])
    named = dict(zip(["counted", "orbitpool", *peers], np.mean(errors, axis=0), strict=True))
    return named | {"covered": np.mean(covered), "called changed": np.mean(changed)}


def flags(model, images, folder):
    """The share of each kind of stranger that is unfamiliar, and whether 100 changed images are called changed."""
    found = {kind: np.mean(model.novelty(own) > 1) for kind, own in strangers(images, folder).items()}
    sample = [images[row].squeeze().astype(float) for row in np.random.default_rng(0).permutation(len(images))[:100]]
    for name, change in CHANGES.items():
        if change(sample[0]) is not None:
            altered = [change(image).round().clip(0, 255).astype(np.uint8) for image in sample]
            found[name] = op.count(model, [altered])[0]["changed"]
    return found


def recalls(model, found, true):
    """Means over the classes, each asked for 95% in turn."""
    results = []
    for number, name in enumerate(model.classes_):
        (strict := copy.copy(model)).require_recall({name: 0.95})
        called = strict.target_.choose(found.activations) == number
        results.append([called[true == number].mean(), called[true != number].mean()])
    recall, false_alarms = np.array(results).T
    return {"recall": recall.mean(), "least recall": recall.min(), "false alarms": false_alarms.mean()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", nargs="+", type=Path, help="a model, then its set's folder with test/; and so on")
    parser.add_argument("--samples", type=int, default=30)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for file, folder in zip(options.pairs[::2], options.pairs[1::2], strict=True):
        model, (images, labels) = op.load(file), read(folder, "test")
        found, true = model.assess(images), model.target_.encode(labels)
        row = {"flagged": np.mean(found.novelty > 1)} | counts(model, found, true, options.samples)
        row |= recalls(model, found, true) | flags(model, images, folder)
        print(json.dumps({"model": file.stem} | {k: round(float(v), 3) for k, v in row.items()}), flush=True)
