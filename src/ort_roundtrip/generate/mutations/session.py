"""Mutations of the model as a whole, and of its session."""

from collections.abc import Iterator
from dataclasses import replace

from onnx import TensorProto

from ort_roundtrip.generate.mutations.registry import Change, Parent, mutation
from ort_roundtrip.generate.schemas import onnx_schema
from ort_roundtrip.generate.sketch import Leaf, Sketch

_OLDEST_OPSET = 10
_QUANTIZED = ("QuantizeLinear", "DequantizeLinear")
_PRODUCTS = ("MatMul", "Gemm", "MatMulNBits")

# The options that turn on a pass or choose a kernel: their values, and the operators concerned.
SESSION_OPTIONS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "mlas.use_lut_gemm": (("1",), ("MatMulNBits", "DequantizeLinear")),
    "optimization.enable_cast_chain_elimination": (("1",), ("Cast",)),
    "optimization.enable_gelu_approximation": (("1",), ("Erf", "Gelu", "BiasGelu")),
    "session.disable_double_qdq_remover": (("1",), ("QuantizeLinear",)),
    "session.disable_prepacking": (("1",), (*_PRODUCTS, "Conv", "ConvTranspose", "Attention")),
    "session.disable_quant_qdq": (("1",), _QUANTIZED),
    "session.enable_dq_matmulnbits_fusion": (("1",), ("DequantizeLinear",)),
    "session.enable_quant_qdq_cleanup": (("1",), ("QuantizeLinear",)),
    "session.qdq_matmulnbits_accuracy_level": (("0", "1"), ("DequantizeLinear",)),
    "session.qdq_matmulnbits_block_size": (("16", "-1"), ("DequantizeLinear",)),
    "session.qdqisint8allowed": (("1",), _QUANTIZED),
    "session.x64quantprecision": (("1",), (*_QUANTIZED, "MatMulInteger", "QLinearConv")),
}


@mutation(share=8)
def option(parent: Parent) -> Iterator[Change]:
    sketch = parent.sketch
    kinds = {node.kind for node in sketch.nodes}
    for key, (values, concerned) in SESSION_OPTIONS.items():
        for value in values if kinds.intersection(concerned) else ():
            yield Change(key, value, replace(sketch, config={**sketch.config, key: value}))


@mutation(share=3)
def opset(parent: Parent) -> Iterator[Change]:
    """Move to each opset in which an operator is new, since passes match by that version."""
    sketch = parent.sketch
    for version in range(_OLDEST_OPSET, parent.setting.newest_opset + 1):
        if any(since(node.op, version) == version for node in sketch.nodes):
            yield Change("opset", version, at_opset(sketch, version))


def since(op: str, version: int) -> int:
    return onnx_schema(op, version).since


def at_opset(sketch: Sketch, version: int) -> Sketch:
    """An attribute that has become an input there is made one, and the reverse."""
    moved = replace(sketch, opset=version)
    for at, node in enumerate(sketch.nodes):
        old, new = onnx_schema(node.op, sketch.opset), onnx_schema(node.op, version)
        attributes = dict(node.attributes)
        for slot, operand in enumerate(new.inputs):
            if isinstance(values := attributes.get(operand.name), list):
                del attributes[operand.name]
                name = moved.fresh(operand.name)
                constant = Leaf(TensorProto.INT64, (len(values),), tuple(values))
                moved = moved.with_sources({name: constant}).with_input(at, slot, name)
        for slot, (operand, name) in enumerate(zip(old.inputs, node.inputs, strict=False)):
            source = sketch.sources.get(name)
            if operand.name in new.attributes and source and source.values:
                is_list = new.attributes[operand.name].type.endswith("S")
                attributes[operand.name] = list(source.values) if is_list else source.values[0]
                moved = moved.with_input(at, slot, "")
        moved = moved.with_nodes(at, moved.nodes[at]._replace(attributes=attributes))
    return moved
