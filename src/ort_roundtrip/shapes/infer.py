"""Infer the shapes in a graph, with three methods that each go on where another stops."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from ort_roundtrip.shapes.dimensions import Dimension, dims_of, has_rank, is_free, is_static
from ort_roundtrip.storage.surgery import subgraphs
from ort_roundtrip.storage.tensors import is_external

# What exporters spell sizes with. Each gives the same result on any runtime.
_ARITHMETIC = {
    "Abs", "Add", "And", "Cast", "Ceil", "Clip", "Concat", "Constant", "ConstantOfShape", "Div",
    "Equal", "Expand", "Flatten", "Floor", "Gather", "Greater", "GreaterOrEqual", "Identity",
    "Less", "LessOrEqual", "Max", "Min", "Mod", "Mul", "Neg", "Not", "Or", "Range", "ReduceMax",
    "ReduceMin", "ReduceProd", "ReduceSum", "Reshape", "Slice", "Split", "Sqrt", "Squeeze", "Sub",
    "Tile", "Transpose", "Unsqueeze", "Where",
}  # fmt: skip
_MOST_ELEMENTS = 64
_MOST_ROUNDS = 4
# From these positions on, onnx-shape-inference misreads an operand that is no literal.
_FIRST_MISREAD = {"MelWeightMatrix": 0, "Slice": 3, "Split": 1, "SplitToSequence": 1, "Squeeze": 1}
# ORT's operators that onnx-shape-inference gets right, each with how many of its outputs. A test
# holds these to the kernels. For others it guesses: its QGemm gives floats, its pools do not pool.
TRUSTED_CONTRIB = {
    "Attention": 1, "BiasGelu": 1, "EmbedLayerNormalization": 3, "FastGelu": 1, "Gelu": 1,
    "GroupQueryAttention": 1, "MatMulNBits": 1, "QLinearAdd": 1, "QLinearLeakyRelu": 1,
    "QLinearMul": 1, "QLinearSigmoid": 1, "QLinearSoftmax": 1, "QuickGelu": 1,
    "RotaryEmbedding": 1, "SimplifiedLayerNormalization": 1, "SkipLayerNormalization": 4,
    "SkipSimplifiedLayerNormalization": 4,
}  # fmt: skip
# Quantized operators that give the shape and the type that a plain one gives on these operands.
PLAIN_FORMS = {
    "QGemm": ("Gemm", slice(0, 4, 3)),
    "QLinearAveragePool": ("AveragePool", slice(1)),
    "QLinearConcat": ("Concat", slice(2, None, 3)),
    "QLinearGlobalAveragePool": ("GlobalAveragePool", slice(1)),
}


def inferred(skeleton: onnx.ModelProto) -> onnx.ModelProto:
    """Return the model with every shape that could be inferred. The argument is used up."""
    has_subgraphs = any(any(subgraphs(node)) for node in skeleton.graph.node)
    for _ in range(_MOST_ROUNDS):
        # Only onnx's inference writes into subgraphs. It rejects odd graphs in many ways.
        with suppress(Exception):
            skeleton = onnx.shape_inference.infer_shapes(skeleton)
        has_news = False
        for infer in (_computed, _symbolic):
            if any(unresolved(skeleton.graph)):
                has_news |= adopt(skeleton.graph, infer(skeleton))
        if not has_news or not (has_subgraphs or any(unresolved(skeleton.graph))):
            break
    return skeleton


def unresolved(graph: onnx.GraphProto) -> Iterator[tuple[str, NodeProto]]:
    """Yield each value with no known fixed shape, and its node, from where inference stops."""
    known = {"", *(v.name for v in (*graph.value_info, *graph.output) if is_static(v))}
    return ((name, node) for node in graph.node for name in node.output if name not in known)


def adopt(graph: onnx.GraphProto, source: onnx.GraphProto) -> bool:
    """Copy the sizes that `graph` lacks from `source`, and return whether there were any."""
    found = {v.name: v for v in (*source.value_info, *source.output) if has_rank(v)}
    declared = [*graph.value_info, *graph.output]
    has_news = False
    for value in declared:
        if (known := found.get(value.name)) is None or not value.type.HasField("tensor_type"):
            continue
        if not has_rank(value):
            value.type.tensor_type.shape.SetInParent()
            value.type.tensor_type.shape.dim.extend(Dimension() for _ in dims_of(known))
            has_news = True
        if len(dims_of(value)) == len(dims_of(known)):
            for dim, size in zip(dims_of(value), dims_of(known), strict=True):
                if is_free(dim) and not is_free(size):
                    dim.dim_value, has_news = size.dim_value, True
    names = {value.name for value in declared}
    for name in (name for node in graph.node for name in node.output if name not in names):
        if (known := found.get(name)) and is_static(known) and known.type.tensor_type.elem_type:
            graph.value_info.add(name=name, type=known.type)
            has_news = True
    return has_news


def _symbolic(skeleton: onnx.ModelProto) -> onnx.GraphProto:
    """Return what onnx-shape-inference finds, which follows symbolic sizes and ORT's operators."""
    import onnx_ir  # Slow to import, and not always needed.
    from onnx_shape_inference import infer_symbolic_shapes  # type: ignore[import-untyped]

    flat, found = deepcopy(skeleton), onnx.GraphProto()
    unknown = {name for name, _ in unresolved(skeleton.graph)}
    guessed: set[str | None] = {""}
    _hide_misjudged_nodes(flat)
    for library in ("onnx_ir", "onnx_shape_inference"):
        logging.getLogger(library).setLevel(logging.ERROR)
    # What it found before an operator that it cannot handle still holds.
    with suppress(Exception):
        model = onnx_ir.serde.deserialize_model(flat)
        try:
            infer_symbolic_shapes(model, warn_on_missing=False, adopt_declared_symbols=False)
        finally:
            for node in model.graph:
                # From an operand of unknown rank, it guesses: that Compress gives a vector, say.
                if any(
                    v is not None and (v.shape is None or v.name in guessed) for v in node.inputs
                ):
                    guessed |= {value.name for value in node.outputs} & unknown
                for value in node.outputs:
                    if value.name not in guessed and value.type and value.shape is not None:
                        onnx_ir.serde.serialize_value_into(found.value_info.add(), value)
    return found


def _hide_misjudged_nodes(model: onnx.ModelProto) -> None:
    """Make opaque each node whose outputs onnx-shape-inference would only guess.

    It takes a Loop's state to keep its first shape, and some computed operands as left out.
    """
    functions = {(function.domain, function.name) for function in model.functions}
    for body in (model.graph, *model.functions):
        literals = {""} | {tensor.name for tensor in getattr(body, "initializer", ())}
        for node in body.node:
            operator, domain = node.op_type, "" if node.domain == "ai.onnx" else node.domain
            if operator == "Constant":
                literals.update(node.output)
            is_known = (domain, operator) in functions or onnx.defs.has(operator, domain)
            misread = node.input[_FIRST_MISREAD.get(operator, len(node.input)) :]
            if not is_known and operator in TRUSTED_CONTRIB:
                del node.output[TRUSTED_CONTRIB[operator] :]
            elif not is_known and _has_plain_form(node):
                node.op_type, operands = PLAIN_FORMS[operator]
                node.domain, node.input[:] = "", node.input[operands]
            elif not is_known or any(subgraphs(node)) or not literals.issuperset(misread):
                node.ClearField("attribute")
                node.op_type = "Opaque"


def _has_plain_form(node: NodeProto) -> bool:
    is_channels_last = any(each.name == "channels_last" and each.i for each in node.attribute)
    # Without a zero point for its result, QGemm gives floats.
    gives_floats = node.op_type == "QGemm" and not any(node.input[8:])
    is_listed = node.domain == "com.microsoft" and node.op_type in PLAIN_FORMS
    return is_listed and not is_channels_last and not gives_floats


def _computed(model: onnx.ModelProto) -> onnx.GraphProto:
    """Do the graph's arithmetic on sizes, and return the shapes that follow as `value_info`."""
    opsets = {each.domain: each.version for each in model.opset_import}
    sums = _Sums(opsets.get("", opsets.get("ai.onnx", 1)), {}, {})
    sums.go_through(model.graph)
    return onnx.GraphProto(value_info=[v for v in sums.described.values() if is_static(v)])


class _Sums:
    def __init__(
        self,
        opset: int,
        described: dict[str, onnx.ValueInfoProto],
        known: dict[str, onnx.TensorProto],
    ) -> None:
        self._opset, self.described, self._known = opset, described, known

    def go_through(self, graph: onnx.GraphProto) -> None:
        self.described |= {v.name: v for v in (*graph.value_info, *graph.output, *graph.input)}
        for tensor in graph.initializer:
            self._note(tensor)
        for node in (node for node in graph.node if node.domain in ("", "ai.onnx")):
            # onnx rejects odd nodes in many ways. Their shapes then stay unknown.
            with suppress(Exception):
                if not all(self._is_static(name) for name in node.output if name):
                    self.described |= {v.name: v for v in self._inferred(node) if is_static(v)}
                for name, value in zip(node.output, self._values(node), strict=False):
                    self._note(numpy_helper.from_array(np.asarray(value), name))

    def _note(self, tensor: onnx.TensorProto) -> None:
        name = tensor.name
        self.described[name] = helper.make_tensor_value_info(name, tensor.data_type, tensor.dims)
        if self._is_small(name) and not is_external(tensor):
            self._known[name] = tensor

    def _is_static(self, name: str) -> bool:
        return name in self.described and is_static(self.described[name])

    def _is_small(self, name: str) -> bool:
        return self._is_static(name) and math.prod(self._shape(name)) <= _MOST_ELEMENTS

    def _shape(self, name: str) -> list[int]:
        return [dim.dim_value for dim in dims_of(self.described[name])]

    def _inferred(self, node: NodeProto) -> Iterator[onnx.ValueInfoProto]:
        if node.op_type == "If":
            is_true = numpy_helper.to_array(self._known[node.input[0]]).all()
            branch = helper.get_node_attr_value(node, "then_branch" if is_true else "else_branch")
            inner = _Sums(self._opset, dict(self.described), dict(self._known))
            inner.go_through(branch)
            ends = zip(node.output, branch.output, strict=True)
            types = {name: inner.described[end.name].type for name, end in ends}
        else:
            names = list(filter(None, node.input))
            types = onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(node.op_type, self._opset),
                node,
                {name: self.described[name].type for name in names},
                {name: self._known[name] for name in names if name in self._known},
                opset_imports=[helper.make_opsetid("", self._opset)],
            )
        return (helper.make_value_info(name, kind) for name, kind in types.items())

    def _values(self, node: NodeProto) -> list[object]:
        names = list(filter(None, node.input))
        if node.op_type in ("Shape", "Size") and self._is_static(names[0]):
            shape, ends = self._shape(names[0]), {a.name: a.i for a in node.attribute}
            sizes = np.array(shape[ends.get("start") : ends.get("end")], np.int64)
            return [sizes if node.op_type == "Shape" else sizes.prod()]
        if node.op_type not in _ARITHMETIC or not all(name in self._known for name in names):
            return []
        if not all(map(self._is_small, node.output)):
            return []
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            return [numpy_helper.to_array(node.attribute[0].t)]
        from onnx.reference import ReferenceEvaluator  # Slow to import, and not always needed.

        feed = {name: numpy_helper.to_array(self._known[name]) for name in names}
        inputs, outputs = ([self.described[n] for n in each] for each in (feed, node.output))
        graph = helper.make_graph([node], "node", inputs, outputs)
        with warnings.catch_warnings(action="ignore"):
            return list(ReferenceEvaluator(graph, opsets={"": self._opset}).run(None, feed))
