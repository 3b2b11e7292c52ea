"""The rounding of weights to 8 bits, which training, the kernels and export must all do alike."""

import torch
from torch import Tensor

LARGEST = 127


def rounded_rows(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Whole numbers from -127 to 127, and for each row the step by which they are multiplied to give it again.

    The sum of each pair of neighbouring columns stays in that range too. On processors with AVX2 but no instruction for
    byte products, onnxruntime adds two products in 16 bits, which would otherwise overflow. A matrix that has been
    rounded gives the same numbers again.
    """
    sums = matrix[:, 0::2] + matrix[:, 1::2]
    steps = torch.maximum(matrix.abs().amax(1), sums.abs().amax(1)).clamp(min=1e-20) / LARGEST
    whole, sums = (matrix / steps[:, None]).round_(), (sums / steps[:, None]).round_()
    whole[:, 1::2] = torch.where(sums.abs() == LARGEST, sums - whole[:, 0::2], whole[:, 1::2])
    return whole.clamp_(-LARGEST, LARGEST), steps
