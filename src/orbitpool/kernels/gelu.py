"""GELU and its slope as polynomials. torch's own, which evaluates the error function, is several times slower."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtr
from torch import Tensor

from orbitpool.kernels.maxima import helper, kernel
from orbitpool.kernels.processor import LANES, flat
from orbitpool.kernels.threads import in_parallel
from orbitpool.kernels.tile import load, store, zeros
from orbitpool.kernels.tile_math import add, add_product, larger, multiply, smaller

REACH = 4.0  # Beyond this, GELU is within 2e-4 of 0 or of x.
WORK = 16  # The multiply-adds for one number.


def _fitted(function: Callable[[np.ndarray], np.ndarray]) -> tuple[float, ...]:
    """The polynomial p, highest power first, for which 1/2 + x p(x²) is closest to the function within `REACH`."""
    x = REACH * np.cos(np.linspace(0, np.pi / 2, 64, endpoint=False))
    return tuple(np.polyfit(x**2, (function(x) - 0.5) / x, 8, w=x).tolist())


DISTRIBUTION = _fitted(ndtr)
SLOPE = _fitted(lambda x: ndtr(x) + x * np.exp(-(x**2) / 2) / (2 * np.pi) ** 0.5)


@helper
def _evaluate(coefficients: Any, x: Any) -> Any:
    x = smaller(larger(x, -REACH), REACH)
    square = multiply(x, x)
    polynomial = add_product(coefficients[1], square, coefficients[0])
    for power in range(2, len(coefficients)):
        polynomial = add_product(coefficients[power], polynomial, square)
    return add_product(0.5, x, polynomial)


@helper
def gelu(x: Any) -> Any:
    return multiply(larger(-REACH, x), _evaluate(DISTRIBUTION, x))  # In this order, NaN stays NaN.


@kernel
def _apply(x: Any, bias: Any, grad: Any, out: Any, share: Any) -> None:
    """GELU of x + bias; or, given a gradient, that times GELU's slope there."""
    vector, channels = zeros(1, LANES), len(bias)
    for row in range(share[0] * channels, share[1] * channels, channels):
        for channel in range(0, channels, LANES):
            values = add(load(vector, x, row + channel, 0), load(vector, bias, channel, 0))
            if len(grad):
                values = multiply(load(vector, grad, row + channel, 0), _evaluate(SLOPE, values))
            else:
                values = gelu(values)
            store(values, out, row + channel, 0)


def apply(x: Tensor, bias: Tensor, grad: Tensor) -> Tensor:
    """x is (row, channel), with a multiple of 16 channels. `grad` is empty for the forward pass."""
    out = x.new_empty(x.shape)
    arrays = flat(x.contiguous()), flat(bias.contiguous()), flat(grad.contiguous()), flat(out)
    in_parallel(lambda *share: _apply(*arrays, share), len(x), WORK * x.numel())
    return out
