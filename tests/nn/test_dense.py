import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import orbitpool as op
from orbitpool.nn.trunks.unet import UNet
from orbitpool.transforms.tiles import tiles

D4 = op.rotations(4) * op.flips()
SETS = [
    D4,
    op.rotations(8),
    op.rotations(3, max_angle=20) * op.flips() * op.scales(0.7, 1.3),
    op.flips() * op.shifts(3),
]


def pooled(phi):
    trunk = UNet(2, [8, 8], 3).eval().requires_grad_(False)
    for parameter in trunk.parameters():
        parameter.mul_(1.5)
    return op.nn.DenseTIPool(trunk, phi, stride=trunk.stride, halo=trunk.halo)


def test_dense_equals_patch_by_patch_in_values_and_gradients():
    layers = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Conv2d(4, 5, 3)).double()
    image = torch.randn(1, 1, 7, 9, dtype=torch.float64)
    dense = op.nn.DenseTIPool(nn.Sequential(nn.ZeroPad2d(2), layers), D4)(image)
    patches = F.unfold(image, 5, padding=2)[0].T.reshape(-1, 1, 5, 5)
    each = op.nn.TIPool(nn.Sequential(layers, nn.Flatten()), D4)(patches).T.reshape(dense.shape)
    assert torch.allclose(dense, each)
    for got, want in zip(
        *(torch.autograd.grad(y.square().sum(), layers.parameters()) for y in (dense, each)), strict=True
    ):
        assert torch.allclose(got, want)


def test_a_ties_gradient_goes_to_the_first_copy():
    image, gains = torch.ones(1, 1, 1, 2), torch.ones(2, requires_grad=True)
    trunk = nn.Identity()
    trunk.register_forward_hook(lambda _, inputs, output: output * gains)
    op.nn.DenseTIPool(trunk, op.flips())(image)[..., 0].sum().backward()
    assert gains.grad.tolist() == [1, 0]


@given(st.integers(3, 30), st.integers(3, 30), st.sampled_from(SETS))
def test_maps_turn_with_the_image(height, width, phi):
    image = torch.randn(1, 2, height, width)
    assert op.invariance_error(pooled(phi), image, phi.symmetries) < 1e-5
    assert op.invariance_error(pooled(op.rotations(1)), image, phi.symmetries) > 1e-3


@given(st.integers(50, 90), st.integers(50, 90), st.integers(17, 40), st.sampled_from(SETS))
def test_tiles_have_no_seams(height, width, size, phi):
    pool, image = pooled(phi), torch.randn(1, 2, height, width)
    whole = pool(image)

    def seam(halo):
        parts = tiles(height, width, size, halo, pool.stride)
        return max(
            (pool(image[..., *t.read], t.margins)[..., *t.keep] - whole[..., *t.write]).abs().max() for t in parts
        )

    assert seam(pool.reach) < 1e-4 < seam(0)


def test_the_halo_covers_the_receptive_field():
    trunk = UNet(1, [8, 8, 8, 8], 2).eval()
    for parameter in trunk.parameters():
        parameter.data.abs_()
    image = torch.ones(1, 1, 16, 256, requires_grad=True)
    reaches = [
        (torch.autograd.grad(trunk(image)[0, 0, 0, x], image)[0][0, 0, 0].nonzero() - x).abs().max()
        for x in range(112, 128)
    ]
    assert trunk.halo - 2 <= max(reaches) <= trunk.halo


@pytest.mark.parametrize("phi", [op.rotations(12)[1:2], op.scales(1.5), op.shifts(4)[4:5]])
def test_a_copy_comes_back_where_it_was_corners_included(phi):
    y, x = torch.meshgrid(torch.linspace(0, 3, 40), torch.linspace(0, 4, 55), indexing="ij")
    image = (y.sin() + x.cos())[None, None]
    assert (op.nn.DenseTIPool(nn.Identity(), phi)(image) - image).abs().max() < 0.04


def test_a_custom_function_needs_its_inverse():
    with pytest.raises(op.InputError, match="inverse"):
        op.nn.DenseTIPool(nn.Identity(), op.custom(torch.exp))
    image, layer = torch.randn(1, 1, 5, 6), nn.Conv2d(1, 2, 3, padding=1)
    phi = op.custom(lambda x: x.roll(2, -1), inverse=lambda x: x.roll(-2, -1))
    assert torch.allclose(
        op.nn.DenseTIPool(layer, phi)(image), layer(image).maximum(layer(image.roll(2, -1)).roll(-2, -1)), atol=1e-6
    )
