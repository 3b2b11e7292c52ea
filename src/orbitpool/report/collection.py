"""The report on unlabelled images: how many of each class there are, and what the model doesn't know."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from orbitpool.analysis.counts import Counter
from orbitpool.analysis.covering import cover, directions
from orbitpool.analysis.neighbours import mislabelled
from orbitpool.data.duplicates import fingerprint
from orbitpool.errors import InputError
from orbitpool.estimators.image_predictor import ImageClassifier
from orbitpool.estimators.predictor import Predictor
from orbitpool.inference.counts import Pass, assessing
from orbitpool.io.atomic import PathLike
from orbitpool.io.images.sources import ImageInput, Images
from orbitpool.io.models.description import as_rows, describe
from orbitpool.report import maps
from orbitpool.report.pictures import SHOWN, Cards
from orbitpool.report.rendering import write_page
from orbitpool.runtime.progress import progress

MAPPED, GROUPED = (
    1200,
    400,
)  # The map is of a random sample of this many images, and the groups of so many unfamiliar ones.
MOST_GROUPS, SHOWN_OF_A_GROUP = 8, 6
SAME_GROUP = 0.8  # Two groups whose middles have a greater cosine than this are one.


def _sample(rows: np.ndarray, limit: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(rows)[:limit])


def _groups(model: ImageClassifier, images: Images, done: Pass) -> list[dict[str, object]]:
    """Unfamiliar images that look alike, the largest group first."""
    unfamiliar, cards = np.flatnonzero(done.found.novelty > 1), Cards(images)
    if not (model.memory_ and len(rows := _sample(unfamiliar, GROUPED))):
        return []
    indices, nearest_class = done.readable[rows].tolist(), model.target_.decode(done.found.activations[rows])
    points = directions(model.rough_features(images.part(indices)), model.memory_.examples("labelled").rough_features())
    centres = cover(points, points.new_ones(len(points)), min(MOST_GROUPS, round(len(rows) ** 0.5 / 1.5)))
    alike = (points[centres] @ points[centres].T).tril(-1).amax(1) > SAME_GROUP
    centres = [centre for centre, repeats in zip(centres, alike.tolist(), strict=True) if not repeats]
    similarity, group = (values.numpy() for values in (points @ points[centres].T).max(1))
    found = []
    for members in sorted((np.flatnonzero(group == number) for number in np.unique(group)), key=len, reverse=True):
        ranked = members[np.argsort(-similarity[members], kind="stable")]
        shown = ranked[np.unique(np.linspace(0, 0.8 * (len(ranked) - 1), SHOWN_OF_A_GROUP).round().astype(int))]
        lines = {k: (f"novelty {done.found.novelty[rows[k]]:.1f}", f"nearest: {nearest_class[k]}") for k in shown}
        size = round(len(members) * len(unfamiliar) / len(rows))
        found.append(
            {
                "size": size,
                "exact": len(rows) == len(unfamiliar),
                "cards": [cards(indices[k], *lines[k]) for k in shown],
            }
        )
    return found


def _suspects(model: ImageClassifier, sources: list[Images]) -> list[dict[str, object]]:
    """Training images that may be mislabelled. The model holds no pixels, so they are looked for in `sources`."""
    if model.memory_ is None:
        return []
    examples, names = model.memory_.examples("labelled"), model.target_.names
    labels = examples.encoded.numpy()
    reasons = {
        int(examples.fingerprints[k]): (
            f"labelled {names[labels[k]]}",
            f"{votes} of its {count} nearest are {names[other]}",
        )
        for k, other, votes, count in mislabelled(examples.rough_features().numpy(), labels)[:SHOWN]
    }
    found = dict[int, dict[str, object]]()
    for images in sources:
        cards = Cards(images)
        with progress("Looking for training images", len(images)) as advance:
            for index in range(len(images)):
                if len(found) == len(reasons):
                    break
                with suppress(InputError):  # It is named among the failures.
                    if (number := fingerprint(images[index])) in reasons and number not in found:
                        found[number] = cards(index, *reasons[number])
                advance(1)
    return [found.get(number, {"picture": None, "file": "", "lines": lines}) for number, lines in reasons.items()]


def write_collection_report(
    model: Predictor,
    X: ImageInput,
    path: PathLike,
    *,
    training: ImageInput | None = None,
    title: str = "orbitpool report",
    force: bool = True,
) -> list[str]:
    """Write one self-contained HTML page on unlabelled images, and return the messages of the inputs that failed.

    A likely mislabelled training image is shown and named if it is among `X`, or among the images in `training`.
    """
    counter = Counter(model)
    model, images = counter.model, model.as_images(X)
    sources = [images] if training is None else [model.as_images(training), images]
    with model.working(), assessing(model, images, Path(path), resume=False, force=force) as done:
        if done is None or not len(done.readable):
            return done.failures if done else []
        counts, rows = counter.rows("this collection", done.found), _sample(np.arange(len(done.readable)), MAPPED)
        mapped = images.part(done.readable[rows].tolist())
        places, classes = (
            maps.embedding(model.rough_features(mapped)),
            model.target_.decode(done.found.activations[rows]),
        )
        write_page(
            "collection.html",
            path,
            title=title,
            images=len(done.readable),
            failures=len(done.failures),
            counts=counts,
            measures_novelty=model.fitted_.novelty is not None,
            shares=maps.plot_shares(counts, len(done.readable)),
            mapped=len(rows),
            dots=maps.plot_map(places, classes, done.found.novelty[rows] > 1),
            thumbnails=maps.picture_map(places, mapped),
            groups=_groups(model, images, done),
            suspects=_suspects(model, sources),
            made=as_rows(describe(model.header())),
        )
    return done.failures
