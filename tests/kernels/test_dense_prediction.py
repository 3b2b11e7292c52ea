import copy
import os
import pickle

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from samples import python

from orbitpool.kernels.dense_products import PatchProduct
from orbitpool.kernels.winograd import WinogradConvolution
from orbitpool.nn.trunks.unet import UNet
from orbitpool.nn.trunks.unet_prediction import PreparedUNet


def channels_last(maps):
    return maps.permute(0, 2, 3, 1).contiguous()


def assert_close(found, expected):
    assert found.shape == expected.shape
    assert (found - expected).abs().max() <= 1e-5 * max(1, expected.abs().max())


@given(st.integers(1, 2), st.integers(1, 23), st.integers(1, 23), st.sampled_from([16, 32, 48]), st.booleans())
def test_winograd_equals_float64(batch, height, width, channels, with_coarse):
    weight, bias = torch.randn(channels, channels, 3, 3), torch.randn(channels)
    fine = torch.randn(batch, channels, height << with_coarse, width << with_coarse)
    coarse = torch.randn(batch, channels, height, width)
    whole = fine.double() + F.interpolate(coarse, scale_factor=2) if with_coarse else fine.double()
    found = WinogradConvolution.of(weight, bias)(channels_last(fine), channels_last(coarse) if with_coarse else None)
    assert_close(found, channels_last(F.conv2d(whole, weight.double(), bias.double(), padding=1).relu()))


@given(
    st.integers(1, 20),
    st.integers(1, 40),
    st.integers(4, 17),
    st.sampled_from([(1, 1, 1), (1, 1, 2), (2, 2, 1), (4, 2, 1)]),
)
def test_patch_products_equal_float64(inputs, outputs, width, form):
    side, stride, upscale = form
    weight, bias = torch.randn(outputs * upscale**2, inputs, side, side), torch.randn(outputs * upscale**2)
    maps = torch.randn(2, inputs, 6, width)
    expected = F.pixel_shuffle(F.conv2d(maps.double(), weight.double(), bias.double(), stride), upscale)
    found = PatchProduct.of(weight, bias, stride=stride, upscale=upscale, relu=side > 1)(channels_last(maps))
    assert_close(found, channels_last(expected.relu() if side > 1 else expected))


def lively_unet(channels, features):
    unet = UNet(channels, [32, 48, 64], features)
    for _ in range(30):  # This gives the BatchNorms statistics, without which the maps would fade from layer to layer.
        unet(torch.randn(2, channels, 16, 16))
    return unet.eval()


@pytest.mark.parametrize(("channels", "features"), [(1, 4), (3, 8), (7, 6)])
@torch.no_grad()
def test_the_unet_equals_float64(channels, features):
    unet, images = lively_unet(channels, features), torch.randn(3, channels, 40, 72)
    found = unet(images)
    assert found.equal(PreparedUNet(unet)(images))
    assert_close(found, copy.deepcopy(unet).double()(images.double()))
    assert torch.cat([unet(image[None]) for image in images]).equal(found)


def test_prediction_follows_the_weights_and_leaves_gradients_and_pickles_alone():
    unet, images = lively_unet(1, 2), torch.randn(1, 1, 16, 16)
    size = len(pickle.dumps(unet))
    with torch.no_grad():
        before = unet(images)
        assert len(pickle.dumps(unet)) < 1.01 * size
        unet.out.bias.add_(1)
        assert_close(unet(images), before + 1)
    assert unet(images).requires_grad


@pytest.mark.parametrize(("name", "features"), [("generic", ""), ("haswell", "+avx,+avx2,+fma")])
def test_with_narrower_vectors(name, features):
    if features and torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        pytest.skip("this processor lacks AVX2")
    environment = os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    result = python("-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", "float64 and 7-6", env=environment)
    assert "1 passed" in result.stdout, result.stdout
