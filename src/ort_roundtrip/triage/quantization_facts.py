"""How a quantized graph departs from what ORT's integer kernels take for granted."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from ort_roundtrip.graphs.dtypes import Array
from ort_roundtrip.shapes.types import ValueType

QUANTIZATION_FACTS = ("per-axis-activation", "scales-off-channel", "bias-has-own-scale")
_SCALED = ("QuantizeLinear", "DequantizeLinear")
_PRODUCTS = ("MatMul", "Gemm", "Conv")


def quantization_facts(
    nodes: Sequence[NodeProto],
    types: Mapping[str, ValueType],
    constants: Mapping[str, Array | None],
) -> Iterator[str]:
    """`constants` has the values of those that are small."""
    dequantizers = {n.output[0]: n for n in nodes if n.op_type == "DequantizeLinear"}
    transposes = {n.output[0]: n for n in nodes if n.op_type == "Transpose"}

    def is_per_axis(node: NodeProto) -> bool:
        return any(name in types and types[name].may_be_several for name in node.input[1:2])

    for node in nodes:
        is_of_weight = node.input and node.input[0] in constants
        if node.op_type in _SCALED and is_per_axis(node) and not is_of_weight:
            yield "per-axis-activation"
        if node.op_type not in _PRODUCTS:
            continue
        data, weight, bias = (*map(dequantizers.get, node.input), None, None)[:3]
        turn = transposes.get(node.input[1]) if len(node.input) > 1 else None
        source = dequantizers.get(turn.input[0]) if turn else weight
        if source and is_per_axis(source) and source.input[0] in types:
            axes = list(range(types[source.input[0]].rank or 1))
            turned = _attribute(turn, "perm", axes[::-1]) if turn else axes
            if _attribute(source, "axis", 1) % len(axes) != turned[_channel_axis(node)]:
                yield "scales-off-channel"
        if data and weight and bias:
            scales = [constants.get(each.input[1]) for each in (data, weight, bias)]
            if not _is_product(*scales):
                yield "bias-has-own-scale"


def _attribute(node: NodeProto, name: str, default: Any) -> Any:
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)


def _channel_axis(product: NodeProto) -> int:
    return 0 if product.op_type == "Conv" or _attribute(product, "transB", 0) else -1


def _is_product(first: Array | None, second: Array | None, result: Array | None) -> bool:
    if first is None or second is None or result is None:
        return False
    sizes = {each.size for each in (first, second, result)} - {1}
    return len(sizes) < 2 and np.allclose(first.ravel() * second.ravel(), result.ravel(), 1e-3, 0)
