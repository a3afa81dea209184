"""Do a graph's arithmetic on sizes, which inference follows only through a few operators."""

import math
import warnings
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from ort_roundtrip.shapes.dimensions import dims_of, is_static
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


def computed_shapes(model: onnx.ModelProto) -> onnx.GraphProto:
    """A graph of `value_info` alone, for the main graph's values whose shapes need no data."""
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
