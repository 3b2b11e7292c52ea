import joblib
import numpy as np
import pytest
import torch
from samples import shapes

import orbitpool as op
from orbitpool.nn.patches.encoder import PatchEncoder, normalise
from orbitpool.training.regions import dictionary

TRAINING, TEST = shapes(90, size=17), shapes(60, 1, size=17)


def small(codes=16, **settings):
    return op.RegionPoolClassifier(codes, **{"max_iter": 100, "cell_size": 3, "random_state": 0} | settings)


def test_patch_codes_are_whitened_and_have_the_stated_layout():
    images = np.random.default_rng(0).integers(256, size=(12, 32, 32, 3), dtype=np.uint8)
    codes = op.PatchCodes(20, random_state=0).fit(images)
    assert codes.transform(images).shape == (12, 81 * 20)
    patches = normalise(
        torch.from_numpy(images).double().unfold(1, 6, 1).unfold(2, 6, 1).permute(0, 1, 2, 4, 5, 3).reshape(-1, 108)
    ).numpy()
    covariance = np.cov(patches.T)
    assert np.allclose(codes.whitening_ @ (covariance + 0.1 * np.eye(108)) @ codes.whitening_, np.eye(108), atol=1e-3)
    distances = np.linalg.norm(((patches[:729] - codes.mean_) @ codes.whitening_)[:, None] - codes.centroids_, axis=2)
    expected = np.maximum(0, distances.mean(1, keepdims=True) - distances).reshape(9, 3, 9, 3, 20).sum((1, 3))
    assert np.allclose(codes.transform(images[:1])[0], expected.ravel(), atol=1e-3)


def test_patch_codes_of_oblong_16_bit_images(tmp_path):
    images = np.random.default_rng(0).integers(4096, size=(4, 11, 17, 2), dtype=np.uint16)
    codes = op.PatchCodes(8, random_state=0).fit(images)
    codes.save(tmp_path / "codes")
    assert codes.transform(images).shape == (4, 2 * 4 * 8)
    assert np.allclose(
        op.PatchCodes(8, random_state=0).fit_transform(images / 4096),
        op.load(tmp_path / "codes").transform(images),
        atol=1e-2,
    )


@pytest.mark.parametrize(
    ("phi", "augment", "encodings"),
    [(op.rotations(4) * op.flips(), None, 1), (op.rotations(8), op.flips(), 3), (op.flips(), op.shifts(3), 1)],
)
def test_reading_permuted_codes_equals_encoding_each_copy(phi, augment, encodings):
    pool = small(transforms=phi, augment=augment, max_iter=5).fit(*TRAINING).network_.pools[0]
    images = torch.full((2, 1, 17, 17), 100.0)
    images[..., 8, 8:10], images[..., 7, 8] = torch.rand(2, 1, 2) * 255, 0
    if "shifts" in repr(augment):  # Shifted cells repeat the edge, so equality needs a plain margin of a cell.
        pool = small(transforms=phi, augment=augment, max_iter=5).fit(*shapes(12, size=29)).network_.pools[0]
        images = torch.nn.functional.pad(images, (6, 6, 6, 6), value=100)

    def features(copy):
        return (1 + pool.regions(pool.encoder(copy).permute(0, 3, 1, 2))).unflatten(1, (16, -1)).mT.flatten(1) ** 0.25

    each = [
        torch.stack([features(copy) for copy in op.TransformSet(extra.after(m) for m in phi)(images)]).amax(0)
        for extra in pool.augment
    ]
    assert len(pool.encoded) == encodings
    assert torch.allclose(pool(images), torch.stack(each).mean(0), atol=1e-3)


def test_a_dictionary_that_whole_orbits_do_not_fill_is_still_invariant():
    model = small(10, transforms=op.rotations(4), augment=op.shifts(2)).fit(*TRAINING)
    assert (
        op.invariance_error(model, TEST[0][:3])
        < 1e-4
        < op.invariance_error(small(10).fit(*TRAINING), TEST[0][:3], op.rotations(4))
    )


def test_both_solvers_reach_the_same_objective():
    settings = {"n_regions": 4, "alpha": 0.5, "smooth": 0.001}
    start, adam, lbfgs = (
        small(8, solver=s, max_iter=n, **settings).fit(*TRAINING)
        for s, n in [("adam", 1), ("adam", 1500), ("lbfgs", None)]
    )
    assert adam.objective_ == pytest.approx(lbfgs.objective_, rel=0.03)  # It isn't convex.
    assert lbfgs.objective_ < start.objective_ / 2
    assert 0 <= lbfgs.regions_.min() < lbfgs.regions_.max() <= 1
    assert lbfgs.n_iter_ <= 3000


@pytest.mark.parametrize("regions", ["quadrants", "random", "global", "pyramid"])
def test_fixed_regions_stay_fixed(regions):
    early, late = (small(regions=regions, max_iter=steps).fit(*TRAINING) for steps in (2, 100))
    assert np.array_equal(early.regions_, late.regions_)
    assert late.score(*TEST) > 0.6


def test_cross_validation_encodes_once_a_fold(monkeypatch):
    calls, learn = [], dictionary.sample_patches
    monkeypatch.setattr(
        "orbitpool.training.regions.encoding.sample_patches", lambda *a: calls.append(a[1]) or learn(*a)
    )
    model = small(alpha=[0.01, 1e4], smooth=[0, 0.01], max_iter=30).fit(*TRAINING)
    assert (len(calls), sum(calls[:5]), calls[5]) == (6, 4 * 72, 72)  # 18 of the 90 images are held out of all.
    assert len(model.cv_results_) == 4
    assert model.penalties_.classifier == max(model.cv_results_, key=lambda row: row["accuracy"])["classifier"]


def test_coarse_regions_start_the_fine_ones():
    coarse, direct = (small(cell_size=cells, n_regions=4).fit(*TRAINING) for cells in ([6, 2], 2))
    assert coarse.regions_.shape == direct.regions_.shape == (16, 4, 6, 6)
    assert not np.allclose(coarse.regions_, direct.regions_, atol=0.05)
    assert coarse.score(*TEST) > 0.6


def test_n_iter_counts_the_last_solve_alone():
    assert small(cell_size=[6, 2], max_iter=20).fit(*TRAINING).n_iter_ == 15  # A quarter comes after the hold-out.


def test_code_batches_here_and_on_a_dask_cluster(tmp_path):
    distributed = pytest.importorskip("distributed")
    model = small(code_batch=8, redundancy=2, n_regions=4, augment=op.flips(), alpha=[0.1, 1], cv=2, max_iter=40)
    local = model.fit(*TRAINING).regions_
    assert local.shape == (16, 8, 4, 4)
    assert not np.allclose(local[:, :4], local[:, 4:])
    cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None)
    with cluster, distributed.Client(cluster) as client, joblib.parallel_config("dask"):
        model.set_params(n_jobs=2).fit(*TRAINING).save(tmp_path / "model")
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 2
    assert np.allclose(op.load(tmp_path / "model").regions_, local, atol=0.02)


@pytest.mark.parametrize("head", ["svm", "logistic"])
def test_transfer_and_joining(head, tmp_path):
    sources = [small(codes).fit(*TRAINING) for codes in (8, 24)]
    images, labels = shapes(90, 2, size=17)
    model = op.transfer_regions(sources, images, labels == "wedge", classifier=head)
    assert np.array_equal(model.transform(TEST[0]), np.hstack([source.transform(TEST[0]) for source in sources]))
    assert model.estimate_.images == 18
    assert op.transfer_regions(sources, *TRAINING).estimate_ is None
    assert model.score(TEST[0], TEST[1] == "wedge") > 0.8
    model.save(tmp_path / "model")
    assert np.array_equal(op.load(tmp_path / "model").predict_proba(images), model.predict_proba(images))


def test_an_image_of_another_shape_is_encoded_whole():
    codes = op.PatchCodes(8, random_state=0).fit(np.stack(TRAINING[0])[:, :, :9])
    plain = np.full((2, 17, 17), 200, np.uint8)
    plain[1, 6:10, :2] = 0
    assert not np.allclose(*codes.transform(plain), atol=0.1)


def test_a_loaded_model_refits_and_runs_in_inference_mode(tmp_path):
    small(init=(2, 3)).fit(*TRAINING).save(tmp_path / "model")
    with torch.inference_mode():
        found = op.load(tmp_path / "model").predict_proba(TEST[0])
    assert np.array_equal(op.load(tmp_path / "model").fit(*TRAINING).predict_proba(TEST[0]), found)


def test_codes_on_disk_give_the_same_model():
    assert np.array_equal(*(small(memory=memory).fit(*TRAINING).predict_proba(TEST[0]) for memory in (None, 0)))


def test_awkward_inputs():
    with pytest.raises(op.InputError, match="1,600 codes can't be learned from 18 patches"):
        op.PatchCodes().fit(np.zeros((2, 8, 8)))
    with pytest.raises(op.InputError, match="image 1 is 5 × 9, smaller than a patch"):
        op.PatchCodes(2).fit([np.zeros((9, 9)), np.zeros((5, 9))])
    with pytest.raises(op.InputError, match="n_codes"):
        PatchEncoder(0, 1, 6, 1, 3)
    blank = np.zeros((4, 12, 12), np.uint8)
    assert np.allclose(small().fit(blank, [0, 1, 0, 1]).predict_proba(blank), 0.5, atol=0.01)
    holed = np.stack(TRAINING[0]).astype(float)
    holed[:, 0, 0] = np.nan
    assert small().fit(holed, TRAINING[1]).score(*TEST) > 0.6


def test_patches_as_a_backbone(tmp_path):
    model = op.TIPoolClassifier(backbone="patches", effort="quick", random_state=0).fit(*TRAINING)
    assert model.score(*TEST) > 0.8
    assert op.invariance_error(model, TEST[0][:2], op.rotations(4) * op.flips()) < 1e-4
    model.save(tmp_path / "model")
    loaded = op.load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    assert np.array_equal(loaded.predict_proba(TEST[0]), model.predict_proba(TEST[0]))


@pytest.mark.filterwarnings("ignore:A column-vector")
def test_labels_and_groups_in_odd_forms():
    images, labels = TRAINING[0], np.unique(TRAINING[1], return_inverse=True)[1]
    model = small(max_iter=8)
    assert op.cross_validate(model, images, labels[:, None], folds=2) == op.cross_validate(
        model, images, labels, folds=2
    )
    assert op.evaluate(model.fit(images, labels * 1.0), images, labels)["accuracy"] == model.score(images, labels)
    with pytest.raises(op.InputError, match="none missing"):
        model.fit(images, labels, groups=["a", None] * 45)
