import threading
from itertools import groupby

import pytest
from samples import blobs, shapes
from sklearn.base import clone

import orbitpool as op


def cancel_after(count):
    reports = []

    def callback(state):
        reports.append(state)
        if len(reports) > count:
            raise op.Cancelled

    return callback


def test_the_callback_sees_one_task_at_a_time_from_start_to_finish(capfd, tmp_path):
    reports, data = [], shapes(12, size=16)
    with op.reporting(reports.append):
        model = op.TIPoolClassifier(backbone="compact", effort="quick", verbose=True).fit(*data)
        op.predict_to_csv(model, data[0], tmp_path / "out.csv")
    tasks = [(name, list(states)) for name, states in groupby(reports, lambda state: state.task)]
    training = ["Training compact", "Pooling compact", "Finishing compact", "Pooling compact"]
    assert [name for name, _ in tasks] == ["Reading the images", *training, "Predicting"]
    for name, states in tasks:
        assert (states[0].done, states[-1].done, states[-1].finished) == (0, states[-1].total, True)
        assert name.startswith("Pooling") or [s.done for s in states] == sorted(s.done for s in states)
    assert capfd.readouterr() == ("", "")  # The program's callback takes the place of `verbose`.


def test_the_library_prints_only_if_it_is_asked_to(classifier, capfd, tmp_path):
    data = shapes(12, size=16)
    model = op.RegionPoolClassifier(8, max_iter=5).fit(*data)
    op.report.write_report(model, *data, tmp_path / "page.html")
    op.evaluate(classifier, *data)
    assert capfd.readouterr() == ("", "")
    model.set_params(verbose=True).predict(data[0])
    assert "Predicting" in capfd.readouterr().err


@pytest.mark.parametrize("name", ["classifier", "patch_model", "segmenter"])
def test_cancelling_a_fit_leaves_the_estimator_as_it_was(name, files):
    model = op.load(getattr(files, name))
    before = model.digest()
    with op.reporting(cancel_after(20)), pytest.raises(op.Cancelled):
        model.fit(*blobs(2) if name == "segmenter" else shapes(12))
    assert model.digest() == before


def test_one_large_image_can_be_cancelled_between_its_tiles(files):
    model, images = op.load(files.segmenter).set_params(tile_size=16), blobs(1, shape=(64, 64))[0]
    with op.reporting(cancel_after(5)), pytest.raises(op.Cancelled):
        model.predict(images)


def test_a_cancelled_job_writes_nothing_and_frees_its_output(classifier, tmp_path):
    with op.reporting(cancel_after(1)), pytest.raises(op.Cancelled):
        op.predict_to_csv(classifier, shapes(3)[0], tmp_path / "out.csv")
    assert list(tmp_path.iterdir()) == []


def test_another_threads_work_is_not_reported(patch_model):
    reports, done = [], []
    with op.reporting(reports.append):
        other = threading.Thread(target=lambda: done.append(clone(patch_model).set_params(max_iter=2).fit(*shapes(9))))
        other.start()
        other.join()
    assert (len(done), reports) == (1, [])
