"""The quantized precisions, in the forms that ORT's own tools write."""

from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from ort_roundtrip.generate.architectures.net import Net, Operand
from ort_roundtrip.values.architecture import Architecture
from ort_roundtrip.values.arrays import Array

# The axis of each product's weight along which its output channels lie.
_CHANNEL_AXES = {"MatMul": 1, "Gemm": 0, "Conv": 0}
# Their results have the scale of their inputs.
_SELECTING = ("MaxPool", "Resize")
_BLOCK = 32


def _in_7_bits(weight: Array, axis: int | None = None) -> tuple[Array, Array]:
    """Quantize as `reduce_range` does, so that no processor's 16-bit sums saturate."""
    others = tuple(each for each in range(weight.ndim) if each != axis)
    scale = np.abs(weight).max(others, keepdims=True) / np.float32(63)
    return np.rint(weight / scale).astype(np.int8), scale.reshape(() if axis is None else -1)


class Dynamic(Net):
    """`quantize_dynamic` gives the products integer weights, and quantizes their data in a run."""

    def layer(self, op_type: str, *operands: Any, then: str = "", **attributes: Any) -> str:
        if op_type not in _CHANNEL_AXES:
            return super().layer(op_type, *operands, then=then, **attributes)
        x, weight, *bias = operands
        data, data_scale, data_zero = self.ops("DynamicQuantizeLinear", 3, x)
        values, scale = _in_7_bits(weight.T if op_type == "Gemm" else weight)
        if op_type == "Conv":
            # Most releases have a ConvInteger only for unsigned weights.
            unsigned, zero = (values + 64).astype(np.uint8), np.array(64, np.uint8)
            sums = self.op("ConvInteger", data, unsigned, data_zero, zero, **attributes)
            bias = [self.op("Reshape", each, [1, -1, 1, 1]) for each in bias]
        else:
            sums = self.op("MatMulInteger", data, values, data_zero, np.array(0, np.int8))
        scales = self.op("Mul", data_scale, scale)
        y = self.op("Mul", self.op("Cast", sums, to=TensorProto.FLOAT), scales)
        return self.activation(self.op("Add", y, *bias) if bias else y, then)


class _Quantized(NamedTuple):
    values: Operand
    scale: Array
    zero: Array


class Static(Net):
    """`quantize_static` writes signed QDQ pairs by channel, or unsigned QOperators by tensor.

    Nothing is calibrated, since the weights keep each activation within a few units.
    """

    def __init__(self, architecture: Architecture, seed: int) -> None:
        super().__init__(architecture, seed)
        self._is_qdq = architecture.precision == "qdq"
        self._quantized: dict[str, _Quantized] = {}

    def _range(self, is_rectified: bool) -> tuple[Array, Array]:
        span, zero = (6, 0) if is_rectified else self.draft.rng.integers((10, 120), (14, 136))
        point = np.array(zero - 128, np.int8) if self._is_qdq else np.array(zero, np.uint8)
        return np.array(span / 255, np.float32), point

    def _data(self, x: str) -> _Quantized:
        if x not in self._quantized:
            steps = self._range(is_rectified=False)
            self._quantized[x] = _Quantized(self.op("QuantizeLinear", x, *steps), *steps)
        return self._quantized[x]

    def _weights(self, op_type: str, data: _Quantized, weight: Array, *bias: Array) -> Any:
        values, scale = _in_7_bits(weight, _CHANNEL_AXES[op_type] if self._is_qdq else None)
        yield _Quantized(values, scale, np.zeros(scale.shape, np.int8))
        for each in bias:
            steps = np.rint(each / (scale * data.scale)).astype(np.int32)
            yield _Quantized(steps, scale * data.scale, np.zeros(scale.shape, np.int32))

    def layer(self, op_type: str, *operands: Any, then: str = "", **attributes: Any) -> str:
        count = 2 if op_type == "Add" else 1
        inputs, rest = [self._data(x) for x in operands[:count]], operands[count:]
        if op_type in _CHANNEL_AXES:
            inputs, rest = [*inputs, *self._weights(op_type, inputs[0], *rest)], ()
        # The tool drops a Relu or a Clip, whose work the result's range does.
        steps = inputs[0][1:] if op_type in _SELECTING else self._range(bool(then))
        if self._is_qdq:
            floats = [self.op("DequantizeLinear", *x) for x in inputs[:count]]
            for x, axis in zip(inputs[count:], (_CHANNEL_AXES.get(op_type), 0), strict=False):
                floats.append(self.op("DequantizeLinear", *x, axis=axis))
            y = self.op("QuantizeLinear", self.op(op_type, *floats, *rest, **attributes), *steps)
        elif op_type in _SELECTING:
            y = self.op(op_type, inputs[0].values, *rest, **attributes)
        else:
            factors, bias = [p for x in inputs[:2] for p in x], [x.values for x in inputs[2:]]
            name = "QGemm" if op_type == "Gemm" else f"QLinear{op_type}"
            domain = "" if op_type in ("Conv", "MatMul") else "com.microsoft."
            ends = [*bias, *steps] if op_type == "Gemm" else [*steps, *bias]
            y = self.op(domain + name, *factors, *ends, **attributes)
        # If only quantized layers read it, this node is pruned.
        result = self.op("DequantizeLinear", y, *steps)
        self._quantized[result] = _Quantized(y, *steps)
        return result


class FourBit(Net):
    """`MatMulNBitsQuantizer` rewrites each MatMul, here as onnxruntime-genai has it for a CPU."""

    def layer(self, op_type: str, *operands: Any, then: str = "", **attributes: Any) -> str:
        if op_type != "MatMul":
            return super().layer(op_type, *operands, then=then, **attributes)
        x, weight = operands
        rows, columns = weight.shape
        blocks = np.pad(weight.T, ((0, 0), (0, -rows % _BLOCK))).reshape(columns, -1, _BLOCK)
        scales = np.abs(blocks).max(axis=-1) / np.float32(7)
        nibbles = (np.rint(blocks / scales[..., None]) + 8).astype(np.uint8)
        packed = nibbles[..., ::2] | nibbles[..., 1::2] << 4
        layout = {"K": rows, "N": columns, "bits": 4, "block_size": _BLOCK, "accuracy_level": 4}
        return self.op("com.microsoft.MatMulNBits", x, packed, scales.ravel(), **layout)


# The type by which the ledger's costs know each precision, if it is not float.
COMPUTES_IN = {"float16": "float16", "dynamic-int8": "uint8", "qdq": "int8", "qoperator": "uint8"}
QUANTIZERS = {"dynamic-int8": Dynamic, "qdq": Static, "qoperator": Static, "4-bit": FourBit}
