import copy
import os
import pickle

import pytest
import torch
from numba.core.codegen import get_host_cpu_features
from samples import python

from orbitpool.kernels.processor import WORD_DOT
from orbitpool.kernels.quantised.weights import rounded_rows
from orbitpool.nn.trunks.quantised import QuantisedTrunk
from orbitpool.nn.trunks.timm_models import CONVNEXT, DINOV2, RESNET

pytestmark = [pytest.mark.skipif(not WORD_DOT, reason="needs AVX2"), pytest.mark.usefixtures("untrained")]


def lively_trunk(name, channels, size, **options):
    """timm starts every residual branch near zero, which would hide a fault in it."""
    trunk = QuantisedTrunk(name, channels, size, stages=4 if name == RESNET else None, **options).eval()
    with torch.no_grad():
        for key, tensor in trunk.state_dict().items():
            if tensor.ndim == 1 and "input_gain" not in key:
                tensor.uniform_(-0.2, 0.2) if key.endswith(("bias", "mean")) else tensor.uniform_(0.5, 1.5)
            elif "unprojected" in key and options.get("regions") == "learned":
                tensor.uniform_()
            elif "qkv.weight" in key or "cls_token" in key or "conv_dw" in key:
                tensor *= 3
    return trunk


@pytest.mark.parametrize(
    ("name", "channels", "size", "options"),
    [
        (RESNET, 1, 45, {"zoom": 1.3}),
        (RESNET, 5, 32, {"regions": "learned"}),
        (CONVNEXT, 3, 76, {}),
        (CONVNEXT, 2, 32, {"regions": "average"}),
        (DINOV2, 1, 112, {"frozen": True}),
        (DINOV2, 4, 42, {"frozen": True}),
    ],
)
@torch.no_grad()
def test_integers_give_what_float64_gives(name, channels, size, options):
    trunk, images = lively_trunk(name, channels, size, **options), torch.randn(5, channels, 51, 51)
    unrounded = copy.deepcopy(trunk).double()(images.double())
    trunk.quantise(images)
    found, expected = trunk(images), copy.deepcopy(trunk).double()(images.double())
    assert 1e-4 < (found - expected).norm() / expected.norm() < 0.02  # Float32 would be far closer.
    assert (found - expected).abs().max() < 0.05 * expected.abs().max()
    assert (expected - unrounded).norm() < 0.04 * expected.norm()
    assert torch.cat([trunk(image[None]) for image in images]).equal(found)


@torch.no_grad()
def test_the_program_follows_the_weights_and_is_never_pickled():
    trunk, images = lively_trunk(RESNET, 1, 32), torch.randn(2, 1, 32, 32)
    size, before = len(pickle.dumps(trunk)), trunk(images)
    assert len(pickle.dumps(trunk)) < 1.01 * size
    trunk.model.layer1[0].conv1.weight.neg_()
    assert not trunk(images).allclose(before, atol=0.01)
    assert pickle.loads(pickle.dumps(trunk))(images).equal(trunk(images))


@torch.no_grad()
def test_a_bright_spot_costs_no_precision_elsewhere():
    trunk, images = lively_trunk(RESNET, 1, 96), torch.randn(1, 1, 96, 96)
    trunk.quantise(images)
    images[..., 0, 0] = 4000
    centres = slice(128 + 64, 128 + 64 + 128, 2)  # The second layer's inner ring, which the corner doesn't reach.
    found, expected = trunk(images)[:, centres], trunk.double()(images.double())[:, centres]
    assert (found - expected).norm() < 0.01 * expected.norm()


@pytest.mark.parametrize("extra", ["", ",+avxvnni", ",+avx512f,+avx512bw"])
def test_on_processors_with_other_instructions(extra):
    if not set(extra.split(",")[1:]) <= set(get_host_cpu_features().split(",")):
        pytest.skip(f"this processor lacks {extra}")
    environment = os.environ | {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": f"+avx,+avx2,+fma{extra}"}
    chosen = "float64 and (1-45 or 3-76 or 4-42)"
    result = python("-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", chosen, env=environment)
    assert "3 passed" in result.stdout, result.stdout


def test_rounded_weights_cannot_overflow_in_pairs_and_round_to_themselves():
    matrix = torch.cat([torch.randn(500, 16), torch.rand(500, 16), torch.eye(16) - 0.004, torch.zeros(1, 16)])
    whole, steps = rounded_rows(matrix)
    assert whole.abs().max() == (whole[:, 0::2] + whole[:, 1::2]).abs().max() == 127
    assert ((whole * steps[:, None] - matrix).abs() <= 1.001 * steps[:, None]).all()
    assert rounded_rows(whole * steps[:, None])[0].equal(whole)
