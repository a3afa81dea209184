"""Where a right optimizer may round otherwise, and where the spec leaves a result open.

Both are read from the graph and from its inner values with the optimizer off, so nothing that the
optimizer does can widen them.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import NodeProto

from ort_roundtrip.checks.compare import magnitudes
from ort_roundtrip.generate.schemas import EXACT_OPERATORS
from ort_roundtrip.shapes.graph import Values, reads
from ort_roundtrip.values.arrays import Array

_PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose")
# The operators that multiply integers, with the place of their second factor.
_INTEGER_PRODUCTS = {"MatMulInteger": 1, "ConvInteger": 1, "QLinearMatMul": 3, "QLinearConv": 3}
# The error of one node, as a share of each operand and result. Attributes are float32 even in a
# float64 model, so that type gets no less.
_SHARES = {"float16": 2e-3, "float32": 4e-6, "float64": 4e-6}
# Kernels approximate these functions to within the last bits of 1, however small the result.
_APPROXIMATED = re.compile(
    r".*([Ee]lu|Erf|Sigmoid|Tanh|LSTM|GRU|RNN)|Cos|Sin|Softplus|Mish|Log|LogSoftmax|ReduceLogSumExp"
)
_LAST_BITS = 2**-20
# Their kernels take the range of the input for 255 steps.
_QUANTIZE_INPUT = ("DynamicQuantizeLinear", "DynamicQuantizeMatMul")
# Just over half, so that each value rounds the other way in one of two opposite nudges.
_HALF_STEP = 0.51
# How far the tanh formula is from GELU, at most.
_GELU_ERROR = 5e-4
_INT8_MAX = 127
_TERMS_OF_A_SUM: dict[str, Callable[[Array], Array]] = {
    **dict.fromkeys(("ReduceSum", "ReduceMean", "ReduceL1", "ReduceLogSum"), np.abs),
    **dict.fromkeys(("ReduceL2", "ReduceSumSquare"), np.square),
    "ReduceLogSumExp": np.exp,
}
# Options that, as ORT's docs say, trade exact results away wherever this operator is.
_LOSSY = {
    "session.enable_quant_qdq_cleanup": "QuantizeLinear",
    "optimization.enable_cast_chain_elimination": "Cast",
}


class Nudge(NamedTuple):
    """How far a value may be off: everywhere, or only as the node `reader` sees it."""

    value: str
    # One size for all its elements, or one for each.
    size: float | Array
    reader: int | None = None


def is_number(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "fiub"


def _largest(array: Array) -> float:
    return float(magnitudes(array).max(initial=0))


def _may_overflow(node: NodeProto, values: Values, result: Array) -> bool:
    """Return whether the largest terms, or the logarithm of none, exceed the result's type."""
    reduction, data, limit = node.op_type, values[node.input[0]], np.iinfo(result.dtype).max
    if reduction == "Einsum":
        factors = (magnitudes(values[name]) for name in node.input)
        return _largest(np.einsum(node.attribute[0].s.decode(), *factors, optimize=True)) >= limit
    if reduction not in _TERMS_OF_A_SUM:
        return False
    if not data.size:
        return "Log" in reduction
    with np.errstate(over="ignore"):
        terms = np.sort(_TERMS_OF_A_SUM[reduction](data.astype(np.float64)), axis=None)
        return bool(terms[-(data.size // result.size) :].sum() >= limit)


class Flow:
    """A graph with the values that it computed."""

    def __init__(self, graph: onnx.GraphProto, values: Values, config: Mapping[str, str]) -> None:
        self._nodes, self._values, self._config = list(graph.node), values, config
        self._makers = {name: node for node in graph.node for name in node.output}
        self._weights = {tensor.name for tensor in graph.initializer}
        self._weights |= {node.output[0] for node in graph.node if node.op_type == "Constant"}

    def undefined(self) -> Iterator[str]:
        """Yield the reasons for which ONNX leaves open all that the graph does."""
        for node in self._nodes:
            first, second, *_ = (*map(self._values.get, node.input), None, None)
            result = self._values.get(node.output[0])
            if node.op_type.endswith("uantizeLinear") and second is not None and not second.all():
                yield "has a scale of zero"
            if node.op_type == "Dropout" and any(map(self._values.get, node.input[2:])):
                yield "is random"
            if node.op_type == "Range" and any(np.ndim(self._values.get(n, 0)) for n in node.input):
                yield "gives a Range a vector"
            counts = {each.i for each in node.attribute if each.name == "num_outputs"}
            if node.op_type == "Split" and counts - {len(node.output)}:
                yield "asks a Split for another number of outputs than it has"
            if first is None or result is None or result.dtype.kind not in "iu":
                continue
            if node.op_type == "Cast" and first.dtype.kind == "f":
                limits, wide = np.iinfo(result.dtype), first.astype(np.float64)
                if wide.min(initial=0) < limits.min or wide.max(initial=0) > limits.max:
                    yield "casts a value out of range"
            if node.op_type in ("Div", "Mod") and second is not None and not second.all():
                yield "divides an integer by zero"
            if _may_overflow(node, self._values, result):
                yield "may overflow a sum of integers"

    def lossy(self) -> Iterator[str]:
        """Yield the reasons for which the graph's values may be far off in a right runtime."""
        for node in self._nodes:
            # Operators differ in what they make of a NaN, and so do their fused forms.
            inner = (self._values.get(name) for name in node.input if name in self._makers)
            is_finite = all(np.isfinite(array).all() for array in inner if array is not None)
            if not is_finite and node.op_type != "Shape":
                yield "computes with NaN or infinity"
            for key, operator in _LOSSY.items():
                if self._config.get(key) == "1" and node.op_type == operator:
                    yield f"is changed on purpose by {key}"
            if self._may_saturate(node):
                yield "has 8-bit products that may saturate"

    def _may_saturate(self, node: NodeProto) -> bool:
        """Return whether ORT, without VNNI, may overflow the 16-bit sum of two 8-bit products."""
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

    def float_nudges(self) -> list[Nudge]:
        """Return what the same arithmetic, done in another order, may do to each value."""
        found = []
        for at, node in enumerate(self._nodes):
            results = [name for name in node.output if self._is_float(name)]
            narrows = node.op_type == "Cast" and self._is_float(node.output[0], "float16")
            is_summed = bool(results) or node.op_type == "ZipMap"
            if is_summed and node.op_type not in EXACT_OPERATORS:
                # A sum's error follows its terms, which may be far larger than the sum.
                operands = [name for name in dict.fromkeys(reads(node)) if self._is_float(name)]
                has_terms = not re.search("Pow|Resize|Upsample|uantizeLinear", node.op_type)
                others = [n for n in operands[1:] if has_terms and n not in self._weights]
                found += [Nudge(name, self._share_of(name), at) for name in operands[:1] + others]
            for name in results if narrows or node.op_type not in EXACT_OPERATORS else ():
                least = _LAST_BITS if _APPROXIMATED.fullmatch(node.op_type) else 0
                found.append(Nudge(name, np.maximum(self._share_of(name), least)))
        return found

    def _is_float(self, name: str, *kinds: str) -> bool:
        return name in self._values and self._values[name].dtype.name in (kinds or _SHARES)

    def _share_of(self, name: str) -> Array:
        array = self._values[name]
        return np.asarray(
            _SHARES[array.dtype.name] * magnitudes(array), np.result_type(array, "f4")
        )

    def nudges(self) -> list[Nudge]:
        """Return the float nudges, and those for what ORT's rewrites round otherwise on purpose."""
        found, inexact = self.float_nudges(), set[str]()
        rounded = {nudge.value for nudge in found if nudge.reader is None}
        for at, node in enumerate(self._nodes):
            more = [*self._of_results(node), *self._of_operands(node, at, inexact)]
            found += (nudge for nudge in more if self._is_float(nudge.value))
            if more or not inexact.isdisjoint(node.input) or not rounded.isdisjoint(node.output):
                inexact.update(node.output)
        return found

    def _of_results(self, node: NodeProto) -> Iterator[Nudge]:
        is_approximated = self._config.get("optimization.enable_gelu_approximation") == "1"
        for name in filter(self._is_float, node.output):
            if is_approximated and node.op_type in ("Erf", "Gelu", "BiasGelu"):
                yield Nudge(name, _GELU_ERROR)
            if self._ends_two_pairs(node):
                # The one pair has a rounded zero point, which moves even the ends of its range.
                yield Nudge(name, _HALF_STEP * _largest(self._values[node.input[1]]))

    def _ends_two_pairs(self, node: NodeProto) -> bool:
        def before_pair(last: NodeProto | None) -> str | None:
            first = self._origin(last.input[0]) if last else None
            return first.input[0] if first and first.op_type == "QuantizeLinear" else None

        between = before_pair(node) if node.op_type == "DequantizeLinear" else None
        return bool(between and before_pair(self._dequantizer(between)))

    def _of_operands(self, node: NodeProto, at: int, inexact: set[str]) -> Iterator[Nudge]:
        operands = [self._values.get(name, np.zeros(())) for name in node.input]
        # Two pairs in a row become one, so even the first is then rounded otherwise.
        if node.op_type == "QuantizeLinear" and (
            node.input[0] in inexact or self._leads_to_quantizer(node)
        ):
            yield Nudge(node.input[0], _HALF_STEP * _steps(node, *operands[:2]), at)
        if node.op_type in _QUANTIZE_INPUT and node.input[0] in inexact:
            span = float(operands[0].max(initial=0)) - float(operands[0].min(initial=0))
            yield Nudge(node.input[0], _HALF_STEP * span / 255, at)
        if node.op_type not in (*_PRODUCTS, "MatMulNBits"):
            return
        if (source := self._dequantizer(node.input[0])) and self._quantizes_weights(node):
            yield from self._of_quantized_weights(node, at, source)
        if self._may_round_activations(node):
            # MatMulNBits may round its activations to 8 bits, as it does by default once fused.
            rows = np.atleast_1d(magnitudes(operands[0])).max(axis=-1, keepdims=True, initial=0)
            yield Nudge(node.input[0], _HALF_STEP * rows / _INT8_MAX, at)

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
        """Return whether the node only moves values, or has a constant that does nothing."""
        operands = [self._values.get(name) for name in node.input]
        neutral = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}.get(node.op_type)
        is_idle = neutral is not None and operands[1] is not None and (operands[1] == neutral).all()
        return bool(node.input) and (node.op_type in EXACT_OPERATORS or bool(is_idle))

    def _origin(self, name: str) -> NodeProto | None:
        """Return the node that a value's numbers come from, past those that only move them."""
        maker = self._makers.get(name)
        return self._origin(maker.input[0]) if maker and self._keeps_values(maker) else maker

    def _dequantizer(self, name: str) -> NodeProto | None:
        maker = self._origin(name)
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


def _steps(quantizer: NodeProto, data: Array, scale: Array) -> float | Array:
    """Return the quantizer's step for each element of its data."""
    axis = next((each.i for each in quantizer.attribute if each.name == "axis"), 1)
    if scale.ndim == 1 and -data.ndim <= axis < data.ndim and data.shape[axis] == scale.size:
        return magnitudes(scale).reshape(-1, *[1] * (data.ndim - 1 - axis % data.ndim))
    return _largest(scale)
