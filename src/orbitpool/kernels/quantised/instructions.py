"""The instructions that a program consists of, and the sizes that its kernels work in.

A map is float32 (height, width, channel) at some offset of one flat array, the `memory`. Each of its pixels is a *row*.
Weights and tables are at offsets of a second array, the `constants`, which is read as float32 or as int32.
"""

from enum import IntEnum

import numba
import numpy as np

from orbitpool.kernels.processor import BYTE_DOT, LANES, REGISTERS

# A matrix product computes this many rows and outputs at once, which fills three quarters of the registers.
ROWS, PANEL = 6, (4 if REGISTERS == 32 else 2) * LANES
# The types of quantised inputs and weights, and how many of them a 32-bit lane holds. The values have 8 bits in both.
INPUT_TYPE, WEIGHT_TYPE, PACKED = (np.uint8, np.int8, 4) if BYTE_DOT else (np.int16, np.int16, 2)
CACHE_LINE = 16  # In 32-bit numbers. Rows and constants start on one.

layer = numba.njit(error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)


class Operation(IntEnum):
    PAD = 0
    QUANTISE = 1
    INTEGER_PRODUCT = 2
    FLOAT_PRODUCT = 3
    DEPTHWISE = 4
    NORMALISE = 5
    MAX_POOL = 6
    ADD_POSITIONS = 7
    ATTEND = 8
    POOL_REGIONS = 9


class Activation(IntEnum):
    NONE = 0
    RELU = 1
    GELU = 2


# The fields that are offsets in the memory. `residual` is negative where there is none.
BUFFERS = "source", "target", "residual", "scratch"
# The fields that are offsets in the constants. `starts` is a table of where each row's patch begins in the source.
CONSTANTS = "weights", "gain", "bias", "sums", "starts"
# A patch is `segments` runs of `length` numbers that lie `stride` apart. `channels` is the length of a target's row.
SIZES = "rows", "channels", "segments", "stride", "length"
INSTRUCTION = np.dtype(
    [(name, np.int64) for name in ("operation", "activation", *BUFFERS, *CONSTANTS, *SIZES)] + [("number", np.float64)]
)
