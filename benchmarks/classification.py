"""The classifier beside its peers: errors, time, calibration, and answers that change under a turn."""

import argparse
import copy
import json
from pathlib import Path

import numpy as np
from classification_peers import VIEWS, AveragedProbe, Ensemble, FineTuned, Probe, Scattering, Steerable
from timing import timed

import orbitpool as op

PEERS = {"resnet18": FineTuned, "dinov2": Probe, "dinov2-8": AveragedProbe, "e2cnn": Steerable, "kymatio": Scattering}
OURS = {
    "quick": {"effort": "quick"},
    "standard": {},
    "compact": {"backbone": "compact"},
    "quick-scales": {"effort": "quick", "transforms": op.rotations(4) * op.flips() * op.scales(0.7, 1, 1.4)},
    "quick-average": {"effort": "quick", "regions": "average"},
    "quick-learned": {"effort": "quick", "regions": "learned"},
}


def read(folder, split, per_class=None, seed=0):
    paths, labels, _ = op.read_dataset(folder, split=split)
    order = np.random.default_rng(seed).permutation(len(paths))
    rows = np.sort(np.concatenate([order[labels[order] == name][:per_class] for name in np.unique(labels)]))
    return [op.read_image(paths[row]) for row in rows], labels[rows]


def fit(method, training, device, seed, allowed):
    if method == "ensemble":
        return Ensemble(device, seed).fit(*training, allowed)
    if method in PEERS:
        return PEERS[method](device, seed).fit(*training)
    return op.TIPoolClassifier(device=device, random_state=seed, **OURS[method]).fit(*training)


def scores(model, images, labels, turned):
    if hasattr(model, "predict_proba"):
        found, seconds = timed(model.predict_proba, images)
        answers = model.classes_[found.argmax(1)]
        result = {"calibration": model.measure(images, labels, activations=found)["calibration_error"]}
    else:
        (answers, seconds), result = timed(model.predict, images), {}
    if isinstance(model, Ensemble):
        errors = [np.mean(found != labels) for found in model.answers_of_members]
        result |= {"members": len(errors), "error of a member": np.mean(errors)}
    if turned:
        rows = np.linspace(0, len(images) - 1, turned).astype(int)
        views = [
            model.predict([np.rot90(images[k][:, ::-1] if m else images[k], q).copy() for k in rows]) for m, q in VIEWS
        ]
        result["changed"] = np.mean((np.array(views) != views[0]).any(0))
    return {"error": np.mean(answers != labels), "images/s": len(images) / seconds} | result


def run(folder, method, seed=0, device="cpu", per_class=None, test_per_class=None, turned=0, keep=None, allowed=0):
    """Rows of results. The fine-tuned ResNet gives a second, averaged over eight views.

    `allowed` is the ensemble's training time in seconds.
    """
    training, test = read(folder, "train", per_class, seed), read(folder, "test", test_per_class)
    model, seconds = timed(fit, method, training, device, seed, allowed)
    if keep and method in OURS:
        model.save(keep / f"{Path(folder).name}-{method}-{per_class or 'all'}-{seed}.safetensors")
    models = {method: model}
    if method == "resnet18":
        models["resnet18, 8 views"] = copy.copy(model)
        models["resnet18, 8 views"].views = 8
    about = {"set": Path(folder).name, "seed": seed, "per_class": per_class, "seconds": round(seconds, 1)}
    return [
        about | {"method": name} | {k: round(float(v), 4) for k, v in scores(m, *test, turned).items()}
        for name, m in models.items()
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", help="folders with train/ and test/")
    parser.add_argument(
        "--methods",
        nargs="+",
        default=[*PEERS, "quick", "standard", "ensemble"],
        choices=[*PEERS, *OURS, "ensemble"],
        help="the ensemble gets the training time of the method before it",
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--per-class", type=int, help="train on this many images of each class")
    parser.add_argument("--test-per-class", type=int, help="score this many images of each class")
    parser.add_argument("--turned", type=int, default=100, help="images to try under all eight turns and flips")
    parser.add_argument("--keep", type=Path, help="a folder for orbitpool's models")
    options = vars(parser.parse_args())
    sets, methods, seeds = (options.pop(name) for name in ("sets", "methods", "seeds"))
    for folder in sets:
        for seed in seeds:
            seconds = 0
            for method in methods:
                for row in run(folder, method, seed, allowed=seconds, **options):
                    print(json.dumps(row), flush=True)
                seconds = row["seconds"]
