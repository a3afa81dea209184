"""How far a region's result may be off, from its own nodes and values alone."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from ort_roundtrip.engine.compare import Tolerance, largest
from ort_roundtrip.engine.regions.graph import Bits, Runner, Values
from ort_roundtrip.graphs.dtypes import Array
from ort_roundtrip.graphs.rounding import Flow, Nudge, nudged, with_all_outputs
from ort_roundtrip.graphs.surgery import subgraphs

# Real layers sum thousands of products, in an order that each kernel chooses.
_FLOAT, _HALF = 1e-4, 1e-2
_INPUTS = 1e-5
_DRAWS = 2
# A few draws are a small sample.
_MARGIN = 2
_JUST_OVER_HALF = 0.51
_LAST_BITS = 2**-22
# Each element of their result is rounded by its own size, and not by that of the largest, which
# in a masked row is the largest that a float can be.
_ELEMENTWISE = {"Add", "Sub", "Mul", "Div", "Pow", "Sum", "Exp"}
# Kernels approximate these to within the last bits of 1, however small the result.
_APPROXIMATED = {"Cos", "Elu", "Erf", "Gelu", "Selu", "Sigmoid", "Sin", "Softplus", "Tanh"}
# They take the range of their input for 255 steps.
_QUANTIZE_INPUT = ("DynamicQuantizeLinear", "DynamicQuantizeMatMul")
# Where each has its 8-bit weight, and the zero point of that.
_INTEGER_PRODUCTS = {
    "DynamicQuantizeMatMul": (1, 3),
    "MatMulInteger": (1, 3),
    "MatMulIntegerToFloat": (1, 5),
    "QGemm": (3, 5),
    "QLinearConv": (3, 5),
    "QLinearMatMul": (3, 5),
}


def tight(maker: str, want: Array) -> Tolerance:
    """What any region is allowed, by the type of its result and of the node that makes it."""
    if want.dtype.kind == "f":
        return Tolerance(_HALF if want.dtype == np.float16 or isinstance(want, Bits) else _FLOAT)
    is_quantized = "Quantize" in maker or maker.startswith(("QLinear", "QGemm"))
    return Tolerance(absolute=float(is_quantized))


def moves(
    region: onnx.ModelProto, feed: Values, run: Runner, config: Mapping[str, str]
) -> dict[str, float]:
    """How far rounding moves each output: each inner value is nudged by what it may be off."""
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in region.graph.initializer}
    computed = run(with_all_outputs(region), [feed])[0]
    values = {n: v for n, v in (weights | {**feed, **computed}).items() if _is_number(v)}
    found = [*Flow(region.graph, values, config).nudges(), *_more_nudges(region.graph, values)]
    nudges = [n for n in found if np.isfinite(n.size) and values[n.value].dtype.kind == "f"]
    makers = {name: node.op_type for node in region.graph.node for name in node.output}
    rng, feeds = np.random.default_rng(0), []
    for _ in range(_DRAWS):
        drawn = [_drawn(n, values[n.value], makers.get(n.value, ""), rng) for n in nudges]
        shaken = _shaken(region, feed, rng)
        for side in (1, -1):
            fed = {name: np.asarray(feed[name] + side * a, a.dtype) for name, a in shaken.items()}
            added = {f"nudge_{n}": np.asarray(side * a, a.dtype) for n, a in enumerate(drawn)}
            feeds.append({**feed, **fed, **added})
    runs = run(nudged(region, nudges, values), feeds)
    outputs = [output.name for output in region.graph.output if output.name in values]
    return {name: _MARGIN * max(_gap(values[name], r[name]) for r in runs) for name in outputs}


def _shaken(region: onnx.ModelProto, feed: Values, rng: np.random.Generator) -> dict[str, Array]:
    """No nudge reaches into a subgraph. What that amplifies shows once the inputs are nudged."""
    if not [body for node in region.graph.node for body in subgraphs(node)]:
        return {}
    floats = {name: a for name, a in feed.items() if _is_number(a) and a.dtype.kind == "f"}
    return {
        name: np.asarray(np.nan_to_num(a) * rng.uniform(-_INPUTS, _INPUTS, a.shape), a.dtype)
        for name, a in floats.items()
    }


def _is_number(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind not in "OU"


def _more_nudges(graph: onnx.GraphProto, values: Values) -> Iterator[Nudge]:
    for at, node in enumerate(graph.node):
        if not node.input or node.input[0] not in values or node.output[0] not in values:
            continue
        operand = values[node.input[0]]
        if node.op_type in _APPROXIMATED:
            yield Nudge(node.output[0], _LAST_BITS)
        if node.op_type in _QUANTIZE_INPUT:
            span = float(operand.max(initial=0)) - float(operand.min(initial=0))
            yield Nudge(node.input[0], _JUST_OVER_HALF * span / 255, at)
        elif "Norm" in node.op_type or node.op_type in ("Sin", "Cos"):
            # A large mean or a large angle costs their kernels the last bits of the input.
            yield Nudge(node.input[0], _LAST_BITS * largest(operand), at)


def _drawn(nudge: Nudge, like: Array, maker: str, rng: np.random.Generator) -> Array:
    size: Any = nudge.size
    if nudge.reader is None and maker in _ELEMENTWISE:
        size = np.abs(like) * (size / (largest(like) or 1))
    return np.asarray((rng.integers(2, size=like.shape, dtype=np.int8) * 2 - 1) * size, like.dtype)


def _gap(one: Array, other: Array) -> float:
    if one.shape != other.shape:
        return 0.0
    with np.errstate(invalid="ignore"):
        return largest(np.asarray(one.astype(np.float64) - other))


def make_weights_unsigned(region: onnx.ModelProto) -> bool:
    """Shift the signed weights of its 8-bit products, and their zero points, by 128.

    That means the same. But without VNNI, x86 sums each two products of a signed weight in 16
    bits, as ORT's docs say, and with an unsigned one it does not. Return whether there were any.
    """
    graph = region.graph
    signed = {t.name: numpy_helper.to_array(t) for t in graph.initializer if t.data_type == t.INT8}
    signed[""], before = np.zeros((), np.int8), len(graph.initializer)
    for node in (node for node in graph.node if node.op_type in _INTEGER_PRODUCTS):
        weight, zero = _INTEGER_PRODUCTS[node.op_type]
        names = [*node.input, *[""] * (zero + 1 - len(node.input))]
        if names[weight] in signed and names[zero] in signed:
            for at in (weight, zero):
                shifted = np.asarray(signed[names[at]].view(np.uint8) ^ np.uint8(128))
                names[at] = f"unsigned_{len(graph.initializer)}"
                graph.initializer.append(numpy_helper.from_array(shifted, names[at]))
            node.input[:] = names
    return len(graph.initializer) > before
