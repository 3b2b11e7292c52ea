import os
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from samples import python

import orbitpool as op
from orbitpool.kernels import threads
from orbitpool.kernels.copies import stacked_copies
from orbitpool.kernels.ops import biased_gelu, conv_pool, depthwise, linear_max

CHECKS = "test_schema", "test_autograd_registration", "test_faketensor"


def naive_conv_pool(x, weight, bias, pad):
    return F.max_pool2d(F.conv2d(x.permute(0, 3, 1, 2), weight, bias, padding=pad).relu(), 2).permute(0, 2, 3, 1)


def naive_linear_max(x, weight, bias):
    return F.linear(x, weight, bias).relu().max(0).values


def assert_same(fast, naive, shapes, dtype, tolerance=1e-5):
    """Inputs are exact in bfloat16, so that both precisions pick the same winners as float64."""
    x, *rest = (torch.randn(shape).bfloat16().float() for shape in shapes)
    inputs = [tensor.requires_grad_() for tensor in (x.to(dtype), *rest)]
    doubles = [tensor.detach().double().requires_grad_() for tensor in inputs]
    found, expected = fast(*inputs), naive(*doubles)
    grad = torch.randn_like(found)
    pairs = zip(
        [found, *torch.autograd.grad(found, inputs, grad)],
        [expected, *torch.autograd.grad(expected, doubles, grad.double())],
        strict=True,
    )
    for got, want in pairs:
        assert (got - want).abs().max() <= (tolerance if got.dtype == torch.float32 else 1e-2) * want.abs().max()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("height", "width", "channels", "outputs", "size", "pad"),
    [(32, 32, 1, 40, 3, 1), (7, 10, 40, 80, 3, 1), (13, 9, 6, 24, 5, 0)],
)
def test_conv_pool(height, width, channels, outputs, size, pad, dtype):
    shapes = (5, height, width, channels), (outputs, channels, size, size), (outputs,)
    assert_same(lambda *a: conv_pool(*a, pad, dtype)[0], lambda *a: naive_conv_pool(*a, pad), shapes, dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("copies", "inputs", "outputs"), [(24, 256, 160), (5, 37, 24)])
def test_linear_max(copies, inputs, outputs, dtype):
    assert_same(
        lambda *a: linear_max(*a, dtype)[0],
        naive_linear_max,
        [(copies, 7, inputs), (outputs, inputs), (outputs,)],
        dtype,
    )


@pytest.mark.parametrize("shape", [(3, 5, 9, 40), (2, 1, 1, 16), (2, 13, 7, 64)])
def test_depthwise(shape):
    def naive(x, weight, bias):
        return F.conv2d(x.permute(0, 3, 1, 2), weight, bias, padding=3, groups=len(bias)).permute(0, 2, 3, 1)

    shapes = shape, (shape[3], 1, 7, 7), (shape[3],)
    assert_same(depthwise, naive, shapes, torch.float32)
    torch.library.opcheck(depthwise, [torch.randn(size, requires_grad=True) for size in shapes], test_utils=CHECKS)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 1e-2)])
def test_biased_gelu(dtype, tolerance):
    shapes = (50, 48), (48,)
    assert_same(lambda x, b: biased_gelu(2 * x, b), lambda x, b: F.gelu(2 * x + b), shapes, dtype, tolerance)
    torch.library.opcheck(biased_gelu, [torch.randn(size, requires_grad=True) for size in shapes], test_utils=CHECKS)


def test_the_first_of_a_tie_wins_and_nan_is_passed_on():
    x, weight = torch.ones(6, 2, 256), torch.ones(160, 256)
    x[3, 1, 0] = torch.nan
    values, winners = linear_max(x, weight, torch.zeros(160), torch.float32)
    assert (winners[0] == 0).all()
    assert values[1].isnan().all()


def test_the_operators_pass_opcheck():
    learning = [
        torch.randn(shape, requires_grad=True)
        for shape in [(2, 6, 6, 40), (80, 40, 3, 3), (80,), (5, 3, 256), (160, 256), (160,)]
    ]
    for operator, arguments in (conv_pool, (*learning[:3], 1)), (linear_max, learning[3:]):
        assert set(torch.library.opcheck(operator, (*arguments, torch.float32)).values()) == {"SUCCESS"}


@pytest.mark.parametrize("fill", ["background", "reflect"])
@pytest.mark.parametrize("last", [False, True])
def test_stacked_copies(fill, last):
    images, phi = torch.rand(3, 2, 11, 11), op.rotations(8) * op.flips() * op.scales(0.4, 1) * op.shifts(1.5)
    assert (stacked_copies(images, phi, fill, last) - torch.cat(phi(images.double(), fill=fill))).abs().max() < 1e-6


@pytest.mark.parametrize("openmp", {False, threads._OPENMP})
def test_threads_cover_the_range_and_pass_errors_on(openmp, monkeypatch):
    monkeypatch.setattr(threads, "_OPENMP", openmp)
    assert [k for share in threads.in_parallel(range, 9, 1e12) for k in share] == list(range(9))
    with pytest.raises(ZeroDivisionError):
        threads.in_parallel(lambda start, stop: 1 / (stop - 9), 9, 1e12)


def test_the_kernels_are_right_on_a_processor_without_wide_vectors():
    chosen = "test_conv_pool and 7-10 or test_linear_max and 5-37 or test_encoder and 3-6-1-3"
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    result = python(
        "-m", "pytest", "-q", "-p", "no:cacheprovider", Path(__file__).parent, "-k", chosen, env=environment
    )
    assert "5 passed" in result.stdout, result.stdout
