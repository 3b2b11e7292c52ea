"""Carry out a program for each of a batch of images."""

from typing import Any

from numba import float32, uint64

from orbitpool.kernels.maxima import kernel
from orbitpool.kernels.quantised.attention import attend
from orbitpool.kernels.quantised.instructions import Operation, layer
from orbitpool.kernels.quantised.layers import add_positions, depthwise, max_pool, normalise, pad, pool_regions
from orbitpool.kernels.quantised.products import float_product, integer_product, quantise


@layer
def _resize(image: Any, taps: Any, weights: Any, line: Any, target: Any) -> None:
    """Resample a square (channel, height, width) image into the middle of (height, width, channel).

    On either axis, position p of the target is the sum of the positions `taps[p]` of the image under `weights[p]`.
    """
    margin = (len(target) - len(taps)) // 2
    for channel in range(image.shape[0]):
        for y in range(len(taps)):
            for x in range(len(line)):
                line[x] = 0
            for tap in range(taps.shape[1]):
                source, weight = uint64(taps[y, tap]), weights[y, tap]
                for x in range(len(line)):
                    line[x] += weight * image[channel, source, x]
            for x in range(len(taps)):
                total = float32(0)
                for tap in range(taps.shape[1]):
                    total += weights[x, tap] * line[uint64(taps[x, tap])]
                target[uint64(margin + y), uint64(margin + x), channel] = total


@kernel
def run(steps: Any, constants: Any, workspace: Any, resizing: Any, images: Any, wanted: Any, results: Any) -> None:
    """Fill each image's row of `results` with the numbers that the program leaves at the offsets `wanted`."""
    numbers, integers = constants
    memory, quantised, packed, line, picture = workspace  # The first three are one array, and `picture` is part of it.
    for image in range(len(images)):
        _resize(images[image], resizing[0], resizing[1], line, picture)
        for index in range(len(steps)):
            step = steps[index]
            if step.operation == Operation.PAD.value:
                pad(step, memory)
            elif step.operation == Operation.QUANTISE.value:
                quantise(step, memory, quantised, numbers, integers)
            elif step.operation == Operation.INTEGER_PRODUCT.value:
                integer_product(step, memory, packed, numbers, integers)
            elif step.operation == Operation.FLOAT_PRODUCT.value:
                float_product(step, memory, numbers, integers)
            elif step.operation == Operation.DEPTHWISE.value:
                depthwise(step, memory, numbers)
            elif step.operation == Operation.NORMALISE.value:
                normalise(step, memory, numbers)
            elif step.operation == Operation.MAX_POOL.value:
                max_pool(step, memory, integers)
            elif step.operation == Operation.ADD_POSITIONS.value:
                add_positions(step, memory, numbers)
            elif step.operation == Operation.ATTEND.value:
                attend(step, memory)
            else:
                pool_regions(step, memory, numbers)
        for feature in range(len(wanted)):
            results[image, feature] = memory[uint64(wanted[feature])]
