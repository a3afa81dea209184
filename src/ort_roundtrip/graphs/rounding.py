"""Where a right optimizer may round otherwise, and where the spec leaves a result open.

Both are read from the graph and from its inner values with the optimizer off, so nothing that the
optimizer does can widen them.
"""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import onnx
from onnx import NodeProto, helper

from ort_roundtrip.graphs.dtypes import Array

Values = Mapping[str, Array]

# These only move, choose or count, so they add no error of their own.
_EXACT = {
    "Abs", "Cast", "Ceil", "Clip", "Concat", "Constant", "ConstantOfShape", "DepthToSpace",
    "Dropout", "Expand", "Flatten", "Floor", "Gather", "GatherElements", "GatherND",
    "GlobalMaxPool", "Identity", "Max", "MaxPool", "Min", "Neg", "Pad", "Range", "ReduceMax",
    "ReduceMin", "Relu", "Reshape", "Round", "Sign", "Slice", "SpaceToDepth", "Split", "Squeeze",
    "Tile", "TopK", "Transpose", "Unsqueeze", "Where",
}  # fmt: skip
_PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose")
# Those that take integers, with the place of their second factor.
_INTEGER_PRODUCTS = {"MatMulInteger": 1, "ConvInteger": 1, "QLinearMatMul": 3, "QLinearConv": 3}
# The error of one node, as a share of its largest result. Attributes are float32 even in a
# float64 model, so that type gets no less.
_SHARES = {"float16": 2e-3, "float32": 4e-6, "float64": 4e-6}
# Just over half, so that each value rounds the other way in one of two opposite nudges.
_HALF_STEP = 0.51
# How far the tanh formula is from GELU, at most.
_GELU_ERROR = 5e-4
_INT8_MAX = 127
# Options that, as ORT's docs say, trade exact results away wherever this operator is.
_LOSSY = {
    "session.enable_quant_qdq_cleanup": "QuantizeLinear",
    "optimization.enable_cast_chain_elimination": "Cast",
}


class Nudge(NamedTuple):
    """How far a value may be off: everywhere, or only as the node `reader` sees it."""

    value: str
    size: float
    reader: int | None = None


def _largest(array: Array) -> float:
    return float(np.abs(array.astype(np.float64)).max(initial=0))


class Flow:
    """A graph with the values that it computed."""

    def __init__(self, graph: onnx.GraphProto, values: Values, config: Mapping[str, str]) -> None:
        self._nodes, self._values, self._config = list(graph.node), values, config
        self._makers = {name: node for node in graph.node for name in node.output}

    def undefined(self) -> Iterator[str]:
        """Why no result of the graph can be called wrong."""
        for name, array in self._values.items():
            if name in self._makers and array.dtype.kind == "f" and not np.isfinite(array).all():
                yield "computes NaN or infinity"
        for node in self._nodes:
            first, second, *_ = (*map(self._values.get, node.input), None, None)
            result = self._values.get(node.output[0])
            if node.op_type.endswith("uantizeLinear") and second is not None and not second.all():
                yield "has a scale of zero"
            if node.op_type == "Dropout" and any(map(self._values.get, node.input[2:])):
                yield "is random"
            if node.op_type == "Range" and any(np.ndim(self._values.get(n, 0)) for n in node.input):
                yield "gives a Range a vector"
            if first is None or result is None or result.dtype.kind not in "iu":
                continue
            if node.op_type == "Cast" and first.dtype.kind == "f":
                limits = np.iinfo(result.dtype)
                if first.min(initial=0) < limits.min or first.max(initial=0) > limits.max:
                    yield "casts a value out of range"
            if node.op_type in ("Div", "Mod") and second is not None and not second.all():
                yield "divides an integer by zero"

    def lossy(self) -> Iterator[str]:
        """Why its values, though not its shapes, may be far off by design."""
        for node in self._nodes:
            for key, operator in _LOSSY.items():
                if self._config.get(key) == "1" and node.op_type == operator:
                    yield f"is changed on purpose by {key}"
            if self._may_saturate(node):
                yield "has 8-bit products that may saturate"

    def _may_saturate(self, node: NodeProto) -> bool:
        """Without VNNI, ORT adds two uint8 x int8 products in 16 bits, as its docs warn."""
        # An integer operator saturates with the optimizer off too, and only this option stops it.
        is_precise = self._config.get("session.x64quantprecision") == "1"
        if is_precise and (second := _INTEGER_PRODUCTS.get(node.op_type)):
            left, right = (self._values.get(node.input[at]) for at in (0, second))
        elif node.op_type in _PRODUCTS:
            left, right = (self._quantized(name) for name in node.input[:2])
        else:
            return False
        if left is None or left.dtype.itemsize != 1:
            return False
        if right is None:
            weight = _INT8_MAX * self._quantizes_weights(node)
        else:
            weight = int(_largest(right)) * (right.dtype == np.int8)
        unsigned = int(left.max(initial=0)) - np.iinfo(left.dtype).min
        return bool(2 * unsigned * weight > np.iinfo(np.int16).max)

    def nudges(self) -> Iterator[Nudge]:
        inexact: set[str] = set()
        for at, node in enumerate(self._nodes):
            found = [*self._of_results(node), *self._of_operands(node, at, inexact)]
            yield from (nudge for nudge in found if nudge.value in self._values)
            if found or not inexact.isdisjoint(node.input):
                inexact.update(node.output)

    def _of_results(self, node: NodeProto) -> Iterator[Nudge]:
        is_approximated = self._config.get("optimization.enable_gelu_approximation") == "1"
        for name in node.output:
            result = self._values.get(name)
            if result is None or result.dtype.name not in _SHARES:
                continue
            narrows = node.op_type == "Cast" and result.dtype == np.float16
            if node.op_type not in _EXACT or narrows:
                yield Nudge(name, _SHARES[result.dtype.name] * _largest(result))
            if is_approximated and node.op_type in ("Erf", "Gelu", "BiasGelu"):
                yield Nudge(name, _GELU_ERROR)
            if self._ends_two_pairs(node):
                # The one pair has a rounded zero point, which moves even the ends of its range.
                yield Nudge(name, _HALF_STEP * _largest(self._values[node.input[1]]))

    def _ends_two_pairs(self, node: NodeProto) -> bool:
        def before_pair(last: NodeProto | None) -> str | None:
            first = self._makers.get(last.input[0]) if last else None
            return first.input[0] if first and first.op_type == "QuantizeLinear" else None

        between = before_pair(node) if node.op_type == "DequantizeLinear" else None
        return bool(between and before_pair(self._dequantizer(between)))

    def _of_operands(self, node: NodeProto, at: int, inexact: set[str]) -> Iterator[Nudge]:
        operands = [self._values.get(name, np.zeros(())) for name in node.input]
        # Two pairs in a row become one, so even the first is then rounded otherwise.
        if node.op_type == "QuantizeLinear" and (
            node.input[0] in inexact or self._leads_to_quantizer(node)
        ):
            yield Nudge(node.input[0], _HALF_STEP * _largest(operands[1]), at)
        if node.op_type not in (*_PRODUCTS, "MatMulNBits"):
            return
        if (source := self._dequantizer(node.input[0])) and self._quantizes_weights(node):
            yield from self._of_quantized_weights(node, at, source)
        if self._may_round_activations(node):
            # MatMulNBits may round its activations to 8 bits, as it does by default once fused.
            yield Nudge(node.input[0], _HALF_STEP * _largest(operands[0]) / _INT8_MAX, at)

    def _may_round_activations(self, node: NodeProto) -> bool:
        if node.op_type == "MatMulNBits":
            return True
        maker = self._makers.get(node.input[0])
        is_direct = maker is not None and maker.op_type == "DequantizeLinear"
        left = self._quantized(node.input[0]) if is_direct else None
        has_8_bits = left is not None and left.dtype.itemsize == 1
        return not ("Conv" in node.op_type or has_8_bits) and bool(self._dequantizer(node.input[1]))

    def _of_quantized_weights(self, node: NodeProto, at: int, source: NodeProto) -> Iterator[Nudge]:
        if maker := self._dequantizer(node.input[1]):
            step = _largest(self._values[maker.input[1]])
        else:
            step = _largest(self._values[node.input[1]]) / _INT8_MAX
            yield Nudge(node.input[1], _HALF_STEP * step, at)
        for bias in node.input[2:]:
            if bias and not self._dequantizer(bias):
                yield Nudge(bias, _HALF_STEP * step * _largest(self._values[source.input[1]]), at)

    def _keeps_values(self, node: NodeProto) -> bool:
        """Or would, but for a constant that does nothing, so that a rewrite may remove it."""
        operands = [self._values.get(name) for name in node.input]
        neutral = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}.get(node.op_type)
        is_idle = neutral is not None and operands[1] is not None and (operands[1] == neutral).all()
        return bool(node.input) and (node.op_type in _EXACT or bool(is_idle))

    def _dequantizer(self, name: str) -> NodeProto | None:
        """The DequantizeLinear whose values these are."""
        maker = self._makers.get(name)
        if maker is not None and self._keeps_values(maker):
            return self._dequantizer(maker.input[0])
        return maker if maker is not None and maker.op_type == "DequantizeLinear" else None

    def _quantized(self, name: str) -> Array | None:
        maker = self._dequantizer(name)
        return self._values.get(maker.input[0]) if maker else None

    def _quantizes_weights(self, node: NodeProto) -> bool:
        """Between a DequantizeLinear and a QuantizeLinear, float weights are quantized too."""
        return "MatMul" not in node.op_type and self._leads_to_quantizer(node)

    def _leads_to_quantizer(self, node: NodeProto) -> bool:
        readers = [other for other in self._nodes if node.output[0] in other.input[:1]]
        passing = [r for r in readers if r.op_type == "DequantizeLinear" or self._keeps_values(r)]
        is_direct = any(reader.op_type == "QuantizeLinear" for reader in readers)
        return is_direct or any(map(self._leads_to_quantizer, passing))


def with_all_outputs(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = deepcopy(model)
    known = {"", *(value.name for value in model.graph.output)}
    for name in (name for node in model.graph.node for name in node.output if name not in known):
        copy.graph.output.add(name=name)
    return copy


def nudged(model: onnx.ModelProto, nudges: list[Nudge], values: Values) -> onnx.ModelProto:
    """A copy that adds the input `nudge_N` at the place of each."""
    copy = deepcopy(model)
    graph = copy.graph
    del graph.node[:]
    for number, nudge in enumerate(nudges):
        like = values[nudge.value]
        code = helper.np_dtype_to_tensor_dtype(like.dtype)
        graph.input.append(helper.make_tensor_value_info(f"nudge_{number}", code, like.shape))
    for at, original in enumerate(model.graph.node):
        node, after = deepcopy(original), []
        for number, (name, _, reader) in enumerate(nudges):
            apart, added = f"apart_{number}", f"nudge_{number}"
            if reader == at:
                node.input[list(node.input).index(name)] = apart
                graph.node.append(helper.make_node("Add", [name, added], [apart]))
            elif reader is None and name in original.output:
                slot = list(original.output).index(name)
                after.append(helper.make_node("Add", [apart, added], [node.output[slot]]))
                node.output[slot] = apart
        graph.node.extend([node, *reversed(after)])
    return copy
