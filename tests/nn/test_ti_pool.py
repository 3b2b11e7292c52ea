import copy
import shutil

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from samples import python
from scipy import ndimage
from torch import nn

import orbitpool as op
from orbitpool.nn.execution import chunks, fusion
from orbitpool.nn.trunks.faster_layers import ConvolvedLinear, OverwritingGELU, OverwritingNorm, use_faster_layers
from orbitpool.nn.trunks.pretrained import PretrainedTrunk

D4 = op.rotations(4) * op.flips()


def trunk(*middle):
    return nn.Sequential(
        nn.Conv2d(2, 8, 3, 2), *middle, nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, 16), nn.ReLU()
    )


def naive(module, phi, images):
    return torch.stack([module(image) for image in phi(images)]).max(0)


def assert_same_gradients(module, output, reference, expected, tolerance=1e-4):
    grad = torch.randn_like(output)
    got, want = (
        torch.autograd.grad(output, module.parameters(), grad),
        torch.autograd.grad(expected, reference.parameters(), grad.double()),
    )
    for found, true in zip([output, *got], [expected, *want], strict=True):
        assert (found - true).norm() <= tolerance * true.norm()


def test_paper_net_is_table_1_with_the_naive_gradient():
    model, images = op.nn.PaperNet().eval(), torch.randn(4, 1, 32, 32)
    assert sum(parameter.numel() for parameter in model.parameters()) == 13_308_170
    reference = copy.deepcopy(model).double()
    expected = reference.head(naive(reference.pool.trunk, op.rotations(24), images.double()).values)
    assert_same_gradients(model, model(images), reference, expected, 2e-3)  # One near-tie in float32 moves a winner.
    with torch.autocast("cpu"):
        assert torch.allclose(model(images).double(), expected, atol=0.01)


@pytest.mark.parametrize("pixels", [2**17, 2000, 300])
@pytest.mark.parametrize("shape", [(12, 12), (11, 14)])
def test_chunks_and_fusion_change_nothing(pixels, shape, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_PIXELS", pixels)
    monkeypatch.setattr(fusion, "FUSED_WORK", 0)
    module, images, phi = trunk(nn.BatchNorm2d(8))[:-1].eval(), torch.randn(5, 2, *shape), op.rotations(8)
    module[1].running_mean.normal_()
    pool, reference = op.nn.TIPool(module, phi), copy.deepcopy(module).double()
    expected = naive(reference, phi, images.double())
    assert_same_gradients(pool, pool(images), reference, expected.values)
    assert pool.winners(images).equal(expected.indices)
    mean = torch.stack([module(image) for image in phi(images)]).mean(0)
    assert torch.allclose(op.nn.TIPool(module, phi, reduce="mean")(images), mean, atol=1e-6)


@pytest.mark.parametrize("pixels", [2**17, 100])
def test_the_first_member_takes_a_tie(pixels, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_PIXELS", pixels)
    images = torch.ones(1, 1, 8, 8, requires_grad=True)
    op.nn.TIPool(nn.Flatten(), D4)(images)[0, 1].backward()
    assert images.grad.nonzero().tolist() == [[0, 0, 0, 1]]


@given(
    st.integers(5, 20),
    st.integers(5, 20),
    st.sampled_from([D4, op.rotations(12) * op.flips(), op.scales(0.7, 1) * op.shifts(2) * D4]),
)
def test_invariance(height, width, phi):
    module, images = trunk(), torch.randn(2, 2, height, width)
    assert op.invariance_error(op.nn.TIPool(module, phi), images, D4) < 1e-6
    assert op.invariance_error(module, images, D4) > 1e-3


def dilate(images):
    return ndimage.grey_dilation(images.numpy(), size=(1, 1, 2, 3))


def elastic(images):
    y, x = torch.meshgrid(*(torch.linspace(-1, 1, side) for side in images.shape[2:]), indexing="ij")
    grid = torch.stack([x + 0.1 * (5 * y).sin(), y + 0.1 * (3 * x).cos()], -1).expand(len(images), -1, -1, -1)
    return F.grid_sample(images, grid, align_corners=True)


def test_custom_functions_keep_the_exact_invariance():
    module, images = trunk(), torch.randn(3, 2, 11, 11)
    expected = torch.stack([module(torch.as_tensor(f(images))) for f in (torch.clone, dilate, elastic)]).amax(0)
    assert torch.allclose(op.nn.TIPool(module, op.custom(dilate, elastic))(images), expected, atol=1e-6)
    for phi in D4 * op.custom(dilate, elastic), op.custom(dilate, elastic) * D4:
        assert op.invariance_error(op.nn.TIPool(module, phi), images, D4) < 1e-6


def test_input_gradients():
    pool = op.nn.TIPool(trunk().double(), op.rotations(8))
    assert torch.autograd.gradcheck(pool, torch.randn(1, 2, 6, 6, dtype=torch.float64, requires_grad=True))


def test_a_training_batch_norm_sees_one_batch_and_hooks_run(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_PIXELS", 10)
    module, seen = trunk(nn.BatchNorm2d(8)), []
    module[0].register_forward_hook(lambda _, inputs, output: seen.append(len(output)))
    op.nn.TIPool(module, D4)(torch.randn(5, 2, 9, 9))
    assert (seen, module[1].num_batches_tracked) == ([40], 1)


def test_a_layer_that_calls_view_gets_contiguous_input():
    class View(nn.Module):
        def forward(self, x):
            return x.view(len(x), -1)

    assert op.nn.TIPool(nn.Sequential(nn.Conv2d(2, 8, 3), View()), D4)(torch.randn(2, 2, 5, 5)).shape == (2, 72)


def test_sampling_and_augmentation_apply_in_training_alone():
    module, images, seen = trunk(), torch.randn(3, 2, 9, 9), []
    module.register_forward_hook(lambda _, inputs, output: seen.append(len(output)))
    for pool in op.nn.TIPool(module, D4, sample=2), op.nn.TIPool(module, D4, reduce="augment"):
        pool.train()(images)
        pool.eval()(images)
    assert seen == [6, 24, 3, 24]


@pytest.mark.parametrize(("pooling", "reduce"), [("outputs", torch.amax), ("augment", torch.mean)])
def test_the_papers_baselines(pooling, reduce):
    model, images = op.nn.PaperNet(3, op.rotations(4), pooling=pooling).eval(), torch.randn(2, 1, 32, 32)
    logits = torch.stack([model.pool.trunk(images.rot90(k, (2, 3))) for k in range(4)])
    assert torch.allclose(model(images), reduce(logits, 0), atol=1e-6)


def test_a_map_is_refused():
    with pytest.raises(ValueError, match=r"one vector an image.*\(16, 4, 6, 6\)"):
        op.nn.TIPool(nn.Conv2d(1, 4, 3), D4)(torch.randn(2, 1, 8, 8))


def test_the_state_is_the_trunks_in_both_modes():
    pool = op.nn.TIPool(trunk(nn.BatchNorm2d(8)), op.rotations(8))
    pool(torch.randn(2, 2, 9, 9))
    assert (
        list(pool.train().state_dict())
        == list(pool.eval().state_dict())
        == [f"trunk.{key}" for key in pool.trunk.state_dict()]
    )


def test_prediction_in_inference_mode_does_not_spoil_training():
    pool, images = op.nn.TIPool(trunk(), op.rotations(5)), torch.randn(2, 2, 7, 9)
    with torch.inference_mode():
        pool(images)
    pool(images.requires_grad_()).sum().backward()
    assert images.grad.abs().sum() > 0


@pytest.mark.parametrize(
    "backend",
    ["aot_eager", pytest.param("inductor", marks=pytest.mark.skipif(not shutil.which("g++"), reason="needs g++"))],
)
def test_compile(backend):
    model, images = op.nn.PaperNet(transforms=op.rotations(8)).eval(), torch.randn(12, 1, 32, 32)
    outputs = model(images), torch.compile(model, fullgraph=True, backend=backend)(images)
    assert torch.allclose(*outputs, atol=1e-5)
    got, want = (torch.autograd.grad(output.square().sum(), model.pool.trunk[3].weight)[0] for output in outputs)
    assert (got - want).norm() < 1e-2 * want.norm()


def test_importing_is_light_and_changes_no_global_state():
    code = """
import sys, torch, numpy
state = torch.get_num_threads(), torch.get_rng_state().tolist()
import orbitpool.nn
assert not {"sklearn", "numba", "PIL", "timm", "pydantic", "matplotlib"} & set(sys.modules)
assert state == (torch.get_num_threads(), torch.get_rng_state().tolist())
"""
    result = python("-c", code)
    assert result.returncode == 0, result.stderr


def test_winners_follow_a_turn():
    pool, image = op.nn.TIPool(trunk()[:-1], op.rotations(4)), torch.randn(1, 2, 9, 9)
    assert np.array_equal((pool.winners(image) - 1) % 4, pool.winners(image.rot90(1, (2, 3))))


def test_a_convolved_linear_is_a_linear():
    layer, x = ConvolvedLinear(12, 7), torch.randn(3, 5, 12)
    reference = copy.deepcopy(layer).double()
    assert_same_gradients(layer, layer(x), reference, F.linear(x.double(), reference.weight, reference.bias))


@pytest.mark.parametrize(
    ("name", "options", "faster_layer"),
    [
        ("test_convnext", {"ls_init_value": 1, "act_layer": "gelu"}, OverwritingGELU),
        ("vit_tiny_patch16_224", {"img_size": 32, "depth": 2}, OverwritingGELU),
        ("test_resnet", {"zero_init_last": False}, OverwritingNorm),
    ],
)
def test_a_model_with_faster_layers_has_its_own_values_and_gradients(name, options, faster_layer):
    model, x = timm.create_model(name, **options), torch.randn(2, 3, 32, 32)
    model(x)  # So that the running statistics aren't the initial ones.
    reference = copy.deepcopy(model.eval()).double()
    use_faster_layers(model)
    assert {ConvolvedLinear, faster_layer} <= {type(layer) for layer in model.modules()}
    assert_same_gradients(model, model(x), reference, reference(x.double()))
    with torch.no_grad():
        assert torch.allclose(model(x).double(), reference(x.double()), atol=1e-5)


def test_chunks_follow_the_size_that_a_trunk_works_at():
    trunk = PretrainedTrunk("test_resnet", 7, 96, frozen=True, download=False).eval()
    with torch.no_grad():
        assert chunks.copies_at_once(trunk, torch.empty(50, 7, 8, 8), 400) == chunks.CHUNK_PIXELS // (3 * 96 * 96)


@pytest.mark.parametrize(("free", "copies"), [(2**36, 8192), (2**32, 1024), (0, 1)])
def test_on_a_device_chunks_shrink_with_the_free_memory(monkeypatch, free, copies):
    monkeypatch.setattr(chunks, "free_bytes", lambda device: free)
    with torch.no_grad():
        assert chunks.copies_at_once(nn.Flatten(), torch.empty(9000, 1, 32, 32, device="meta"), 9000) == copies
