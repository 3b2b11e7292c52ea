"""A quantised trunk as an ONNX function whose matrix products are in 8 bits.

The function loops over its images. That keeps each one's maps in the cache, gives each its own ranges so that no answer
depends on the batch, and costs nothing when no image reaches the trunk.
"""

from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

from orbitpool.kernels.quantised.instructions import Activation
from orbitpool.kernels.quantised.weights import rounded_rows

DOMAIN = "orbitpool"


@dataclass(frozen=True)
class Value:
    """A (height × width, channel) tensor of the graph, which is still to get a `margin` of zeros."""

    name: str
    height: int
    width: int
    channels: int
    margin: int = 0

    @property
    def rows(self) -> int:
        return self.height * self.width


class GraphBuilder:
    """It has the methods of `kernels.quantised.builder.Builder`, which describes them."""

    def __init__(self, resizing: np.ndarray, channels: int, margin: int) -> None:
        self.nodes, self._numbers = list[onnx.NodeProto](), count()
        image = self._node("Gather", "images", "index", axis=0)
        planes = self._node("MatMul", self._node("MatMul", resizing, image), resizing.T)
        rows = self._node("Transpose", self._reshaped(planes, channels, -1))
        self.picture = Value(rows, len(resizing), len(resizing), channels, margin)

    def _node(self, kind: str, *inputs: object, outputs: int = 1, **attributes: Any) -> Any:
        """Add a node and return its output's name. Inputs other than names become constants."""
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        results = [f"v{next(self._numbers)}" for _ in range(outputs)]
        self.nodes.append(helper.make_node(kind, names, results, **attributes))
        return results if outputs > 1 else results[0]

    def _constant(self, values: object) -> str:
        array = values.detach().numpy() if isinstance(values, Tensor) else np.asarray(values)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        return self._node("Constant", value=numpy_helper.from_array(array))

    def _reshaped(self, name: str, *shape: int) -> str:
        return self._node("Reshape", name, shape)

    def _on_planes(self, kind: str, x: Value, side: int, stride: int, *inputs: Tensor, **attributes: Any) -> Value:
        """A float32 convolution or pooling, which ONNX has only for (batch, channel, height, width)."""
        planes = self._node("Transpose", self._reshaped(x.name, 1, x.height, x.width, -1), perm=[0, 3, 1, 2])
        attributes |= {"kernel_shape": [side] * 2, "strides": [stride] * 2, "pads": [x.margin] * 4}
        result = self._node("Transpose", self._node(kind, planes, *inputs, **attributes), perm=[0, 2, 3, 1])
        height, width = ((length + 2 * x.margin - side) // stride + 1 for length in (x.height, x.width))
        return Value(
            self._reshaped(result, height * width, -1), height, width, len(inputs[0]) if inputs else x.channels
        )

    def pad(self, x: Value, margin: int) -> Value:
        return replace(x, margin=margin)

    def _integer_product(self, x: Value, weight: Tensor, input_gain: Tensor, stride: int) -> Value:
        side, scaled = weight.shape[-1], self._node("Mul", x.name, input_gain)
        places = np.pad(np.arange(x.rows).reshape(x.height, x.width), x.margin, constant_values=x.rows)
        patches = np.lib.stride_tricks.sliding_window_view(places, (side, side))[::stride, ::stride]
        if x.margin:  # One row of zeros stands for all of the margin.
            scaled = self._node("Pad", scaled, [0, 0, 1, 0])
        whole, scale, zero = self._node("DynamicQuantizeLinear", scaled, outputs=3)
        if side > 1 or stride > 1:
            whole = self._reshaped(self._node("Gather", whole, patches.ravel(), axis=0), -1, side * side * x.channels)
        weights, steps = rounded_rows((weight / input_gain[:, None, None]).permute(0, 2, 3, 1).flatten(1))
        product = self._node("MatMulInteger", whole, weights.T.to(torch.int8).contiguous(), zero)
        sums, (height, width, *_) = self._node("Cast", product, to=TensorProto.FLOAT), patches.shape
        return Value(self._node("Mul", sums, self._node("Mul", scale, steps)), height, width, len(weight))

    def convolve(
        self,
        x: Value,
        weight: Tensor,
        bias: Tensor,
        input_gain: Tensor | None,
        *,
        stride: int = 1,
        activation: Activation = Activation.NONE,
        residual: Value | None = None,
    ) -> Value:
        weight = weight if weight.ndim == 4 else weight[..., None, None]
        if input_gain is None:
            result = self._on_planes("Conv", x, weight.shape[-1], stride, weight, bias)
        else:
            result = self._integer_product(x, weight, input_gain, stride)
            result = replace(result, name=self._node("Add", result.name, bias))
        name = self._node("Add", result.name, residual.name) if residual else result.name
        if activation == Activation.RELU:
            name = self._node("Relu", name)
        elif activation == Activation.GELU:  # In the form that onnxruntime recognises and fuses.
            step = self._node("Add", self._node("Erf", self._node("Div", name, 2**0.5)), 1.0)
            name = self._node("Mul", self._node("Mul", name, step), 0.5)
        return replace(result, name=name)

    def depthwise(self, x: Value, weight: Tensor, bias: Tensor) -> Value:
        side = weight.shape[-1]
        return self._on_planes("Conv", self.pad(x, side // 2), side, 1, weight, bias, group=x.channels)

    def normalise(self, x: Value, gain: Tensor, bias: Tensor, epsilon: float) -> Value:
        return replace(x, name=self._node("LayerNormalization", x.name, gain, bias, epsilon=epsilon))

    def max_pool(self, x: Value, side: int, stride: int) -> Value:
        return self._on_planes("MaxPool", x, side, stride)

    def tokens(self, x: Value, embeddings: Tensor) -> Value:
        return Value(self._node("Add", self._node("Pad", x.name, [1, 0, 0, 0]), embeddings), 1 + x.rows, 1, x.channels)

    def attend(self, x: Value, head_width: int) -> Value:
        heads = self._node("Transpose", self._reshaped(x.name, x.rows, -1, head_width), perm=[1, 0, 2])
        queries, keys, values = self._node("Split", heads, outputs=3, num_outputs=3)
        weights = self._node("Softmax", self._node("MatMul", queries, self._node("Transpose", keys, perm=[0, 2, 1])))
        attended = self._node("Transpose", self._node("MatMul", weights, values), perm=[1, 0, 2])
        return Value(self._reshaped(attended, x.rows, -1), x.rows, 1, x.channels // 3)

    def pool_regions(self, x: Value, weights: Tensor) -> Value:
        pixels = self._node("Slice", x.name, [x.rows - len(weights)], [x.rows])
        if (weights == weights[..., :1]).all():  # Unless they are learned, the regions are the same for every channel.
            sums = self._node("MatMul", weights[..., 0].T.contiguous(), pixels)
        else:
            sums = self._node(
                "ReduceSum", self._node("Mul", pixels, weights.transpose(0, 1).contiguous()), [1], keepdims=0
            )
        return Value(self._node("Concat", sums, self._node("ReduceMax", pixels, [0]), axis=0), 3, 1, x.channels)

    def finish(self, features: list[tuple[Value, np.ndarray]], name: str, opset: int) -> onnx.FunctionProto:
        """The function from (batch, channel, side, side) images to (batch, feature)."""
        parts = [self._node("Gather", self._reshaped(found.name, -1), positions) for found, positions in features]
        described, width = helper.make_tensor_value_info, sum(len(positions) for _, positions in features)
        inputs = [described("index", TensorProto.INT64, []), described("more", TensorProto.BOOL, [])]
        outputs = [
            described(self._node("Identity", "more"), TensorProto.BOOL, []),
            described(self._node("Concat", *parts, axis=0), TensorProto.FLOAT, [width]),
        ]
        body, self.nodes = helper.make_graph(self.nodes, name, inputs, outputs), []
        rows = self._node("Loop", self._node("Gather", self._node("Shape", "images"), 0), True, body=body)
        return helper.make_function(DOMAIN, name, ["images"], [rows], self.nodes, [helper.make_opsetid("", opset)])
