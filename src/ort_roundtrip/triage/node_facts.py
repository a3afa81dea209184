"""What is true of a model's nodes. docs/formats.md has each kind of fact."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, NodeProto, TensorProto, helper, numpy_helper

from ort_roundtrip.shapes.types import ValueType, value_types, without_weights
from ort_roundtrip.storage.tensors import is_external
from ort_roundtrip.storage.walk import bodies, held_tensors
from ort_roundtrip.values.arrays import Array

_MOST_ELEMENTS = 64
_MOST_INPUTS = 10
_NOT_REAL = (TensorProto.STRING, TensorProto.COMPLEX64, TensorProto.COMPLEX128)
QUANTIZATION_FACTS = ("per-axis-activation", "scales-off-channel", "bias-has-own-scale")
_SCALED = ("QuantizeLinear", "DequantizeLinear")
_PRODUCTS = ("MatMul", "Gemm", "Conv")


def node_facts(model: onnx.ModelProto) -> Iterator[str]:
    model = without_weights(model)
    types, small = value_types(model), _small_constants(model)
    nodes = [node for body in bodies(model) for node in body.node]
    makers = {name: node.op_type for node in nodes for name in node.output if name}
    fed = {value.name for value in model.graph.input}
    held = {each.name for each in held_tensors(model) if each.place != "attribute"}
    held.update(name for name, maker in makers.items() if maker == "Constant")
    uses = Counter(
        [*(n for node in nodes for n in node.input), *(o.name for o in model.graph.output)]
    )

    def of_input(name: str) -> Iterator[str]:
        yield ":variable" if name not in held else ":overridable" if name in fed else ":constant"
        if name in types:
            yield from (f":{types[name].dtype}", f":rank={types[name].rank}")
            yield from [":several"] if types[name].may_be_several else []
        if (values := small.get(name)) is not None:
            yield from [f"={values.item():g}"] if values.size == 1 else []
            yield from [":negative"] if (values < 0).any() else []

    yield from quantization_facts(nodes, types, {name: small.get(name) for name in held - fed})
    for node in nodes:
        op = node.op_type
        yield f"{op}:outputs={sum(map(bool, node.output))}"
        yield from (f"{op}:{types[n].dtype}" for n in (*node.input, *node.output) if n in types)
        if _widens(node, types, held):
            yield f"{op}:widens"
        if _rebatches(node, types):
            yield f"{op}:rebatches"
        if any(uses[name] > 1 for name in node.output if name):
            yield f"{op}:shared"
        for position, name in enumerate([*node.input, *[""] * (_MOST_INPUTS - len(node.input))]):
            yield from (
                f"{op}.{position}{fact}" for fact in (of_input(name) if name else [":absent"])
            )
            if name in makers:
                yield from (f"{makers[name]}>{op}", f"{makers[name]}>{op}.{position}")
        for attribute in filter(lambda each: not _is_default(node, each), node.attribute):
            yield f"{op}.{attribute.name}"
            if (value := _spelled(attribute)) is not None:
                yield f"{op}.{attribute.name}={value}"


def _widens(node: onnx.NodeProto, types: dict[str, ValueType], held: set[str]) -> bool:
    """Return whether the node's result differs in shape from each computed or fed operand."""
    data = [name for name in node.input if name and name not in held]
    result, *operands = (types[n].shape if n in types else None for n in (node.output[0], *data))
    return result is not None and None not in operands and result not in operands


def _rebatches(node: onnx.NodeProto, types: dict[str, ValueType]) -> bool:
    """Return whether the node is known to change its first operand's first dimension."""
    shapes = (types[name].shape for name in (*node.input[:1], *node.output[:1]) if name in types)
    return len({shape[0] for shape in shapes if shape and isinstance(shape[0], int)}) > 1


def _small_constants(model: onnx.ModelProto) -> dict[str, Array]:
    return {
        held.name: numpy_helper.to_array(held.tensor).astype(np.float64)
        for held in held_tensors(model)
        if held.place in ("initializer", "attribute")
        and held.tensor.data_type not in _NOT_REAL
        and not is_external(held.tensor)
        and 0 < math.prod(held.tensor.dims) <= _MOST_ELEMENTS
    }


def _spelled(attribute: AttributeProto) -> str | None:
    return {
        AttributeProto.INT: str(attribute.i),
        AttributeProto.INTS: ",".join(map(str, attribute.ints[:_MOST_ELEMENTS])),
        AttributeProto.FLOAT: f"{attribute.f:g}",
        AttributeProto.STRING: attribute.s[:_MOST_ELEMENTS].decode(errors="replace"),
    }.get(attribute.type)


def _is_default(node: onnx.NodeProto, attribute: AttributeProto) -> bool:
    if attribute.ref_attr_name or not onnx.defs.has(node.op_type, node.domain):
        return False
    declared = onnx.defs.get_schema(node.op_type, node.domain).attributes.get(attribute.name)
    if declared is None or declared.default_value.type != attribute.type:
        return False
    value_of = helper.get_attribute_value
    return bool(value_of(declared.default_value) == value_of(attribute))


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
