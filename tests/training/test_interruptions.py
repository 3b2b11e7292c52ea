import numpy as np
import pytest
from samples import blobs, shapes
from sklearn.base import clone

import orbitpool as op
from orbitpool.estimators import to_tables
from orbitpool.io.journal import Journal
from orbitpool.training import run


def interrupt(monkeypatch, owner, name, after):
    """Make the method raise Ctrl-C once it has run `after` times. Returns the list of its calls."""
    calls, original = [], getattr(owner, name)

    def counted(*arguments):
        original(*arguments)
        calls.append(arguments)
        if len(calls) == after:
            raise KeyboardInterrupt

    monkeypatch.setattr(owner, name, counted)
    return calls


@pytest.mark.parametrize(
    ("name", "after"), [("classifier", 20), ("classifier", 70), ("segmenter", 130), ("patch_model", 50)]
)
def test_a_resumed_fit_equals_an_unbroken_one(name, after, request, monkeypatch, tmp_path):
    unbroken = request.getfixturevalue(name)
    data = blobs(6) if name == "segmenter" else shapes(unbroken.fitted_.provenance.images, size=None)
    calls = interrupt(monkeypatch, run.Run, "keep", after)
    keep = run.Run.keep
    monkeypatch.setattr(
        run.Run,
        "keep",
        lambda self, *a: (setattr(self, "saved", -1e9) if len(calls) == after - 3 else None, keep(self, *a)),
    )
    with pytest.raises(KeyboardInterrupt):
        clone(unbroken).fit(*data, checkpoints=tmp_path)
    with pytest.raises(op.InputError, match="other images or settings"):
        clone(unbroken).set_params(random_state=5).fit(*data, checkpoints=tmp_path)
    resumed = clone(unbroken).fit(*data, checkpoints=tmp_path)
    assert calls[after][-1] == calls[after - 2][-1]  # It went on from the checkpoint, not from the start.
    assert np.array_equal(resumed.predict_proba(data[0][:1]), unbroken.predict_proba(data[0][:1]))


def test_a_resumed_prediction_skips_what_is_done(classifier, monkeypatch, tmp_path):
    images, _ = shapes(20)
    monkeypatch.setattr(to_tables, "PIECE", 4)
    op.predict_to_csv(classifier, images, tmp_path / "unbroken.csv")
    calls = interrupt(monkeypatch, Journal, "add", 3)
    with pytest.raises(KeyboardInterrupt):
        op.predict_to_csv(classifier, images, tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()
    with (tmp_path / ".out.csv.journal-0").open("a") as journal:
        journal.write('[[["torn')
    op.predict_to_csv(classifier, images, tmp_path / "out.csv", resume=True)
    assert len(calls) == 5
    assert (tmp_path / "out.csv").read_text() == (tmp_path / "unbroken.csv").read_text()
    assert len(list(tmp_path.iterdir())) == 2
