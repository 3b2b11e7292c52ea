import numpy as np
import pytest
import torch
from samples import shapes
from torch import nn

import orbitpool as op
from orbitpool.nn.steerable import SteerableConv
from orbitpool.nn.trunks.compact import SteerablePool, compact_trunk, steerable_trunk, suits_steering


@pytest.mark.parametrize("size", [8, 17, 32, 50])
def test_one_copy_in_four_gives_the_maximum_over_all(size):
    images, phi = torch.randn(3, 2, size, size), op.rotations(8) * op.flips() * op.scales(1, 1.2)

    def difference(trunk):
        trunk(images)  # So that the running statistics aren't the initial ones.
        every, few = op.nn.TIPool(trunk, phi).eval()(images), SteerablePool(trunk, phi, fill="background")(images)
        return (every - few).norm() / every.norm()

    assert difference(steerable_trunk(2, size, [2, 3, 3, 4])) < 1e-5
    assert difference(compact_trunk(2, size, 8)) > 1e-3


def test_the_fused_path_has_the_values_and_gradients_of_float64():
    trunk, images = steerable_trunk(1, 32, [4, 8, 4, 4]), torch.randn(80, 1, 32, 32)
    results = []
    for dtype, network in (torch.float32, op.nn.TIPool(trunk, op.rotations(1))), (torch.float64, trunk):
        output = network.to(dtype)(images.to(dtype))
        results.append([output, *torch.autograd.grad(output.square().sum(), trunk.parameters())])
    for fast, naive in zip(*results, strict=True):
        assert (fast - naive).norm() < 1e-2 * naive.norm()


def test_an_eighth_of_a_turn_moves_the_responses_one_angle_on():
    layer = SteerableConv(1, 16, 5, 2, first=True)
    image = nn.functional.interpolate(torch.randn(8, 1, 5, 5), (13, 13), mode="bicubic", align_corners=True)
    before, after = (layer(x)[..., 6, 6].view(8, 8, 16) for x in op.rotations(8)[:2](image))
    assert (before.roll(1, 1) - after).norm() < 0.3 * (before - after).norm()


def test_which_sets_are_steered():
    assert suits_steering(op.rotations(24) * op.flips() * op.scales(0.8, 1))
    others = op.rotations(4), op.rotations(12), op.rotations(9, max_angle=90), op.shifts(2) * op.rotations(8)
    assert not any(map(suits_steering, others))


def test_a_steered_classifier_learns_is_invariant_loads_and_exports(tmp_path):
    images, labels = shapes(45, size=20)
    model = op.TIPoolClassifier(op.rotations(8) * op.flips(), backbone="compact", effort="quick", random_state=0)
    model.fit(images, labels).save(tmp_path / "model")
    assert isinstance(model.network_.pools[0], SteerablePool)
    assert model.score(*shapes(30, 1, size=20)) > 0.9
    assert np.array_equal(op.load(tmp_path / "model").predict_proba(images), model.predict_proba(images))
    assert op.invariance_error(model, images[:4], op.rotations(4) * op.flips()) < 1e-4
    assert op.export_onnx(model, tmp_path / "model.onnx") < 1e-4
