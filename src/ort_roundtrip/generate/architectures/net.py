"""A whole model under construction, in floating point."""

import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ort_roundtrip.generate.dtypes import DTYPES
from ort_roundtrip.generate.scope import Dim, Draft, Result, Scope
from ort_roundtrip.values.architecture import Architecture
from ort_roundtrip.values.arrays import Array

# The name of a value, or the values of a constant.
Operand = str | Array | float | Sequence[float]


class Net:
    """Each precision that quantizes overrides `layer`."""

    def __init__(self, architecture: Architecture, seed: int) -> None:
        self.architecture, self._seed = architecture, seed
        self.dtype = "float16" if architecture.precision == "float16" else "float32"
        self.is_dynamo = architecture.exporter == "dynamo"
        self.draft = Draft(opset=18, named_nodes=True, rng=np.random.default_rng(seed))
        self.scope = Scope(self.draft)
        self.outputs: list[onnx.ValueInfoProto] = []
        # Each input that holds a cache, with the output that the next run feeds to it.
        self.cache: dict[str, str] = {}
        # Whether one buffer may be both of those.
        self.shares_cache = False
        self._constants: dict[tuple[object, ...], str] = {}
        # Of the graph under construction: each node's outputs, and the declared shapes.
        self._made: dict[str, list[str]] = {}
        self.declared: list[onnx.ValueInfoProto] = []

    def weight(self, name: str, *shape: int, terms: int = 1) -> Array:
        """Return the values of that name. A sum of `terms` products with them is about 1."""
        rng = np.random.default_rng([self._seed, zlib.crc32(name.encode())])
        return (rng.random(shape, np.float32) * 2 - 1) * np.float32(math.sqrt(3 / terms))

    def constant(self, values: Array) -> str:
        """Add an initializer, which both branches of an If share."""
        key, main = (values.dtype, values.shape, values.tobytes()), self.scope.main
        if key not in self._constants:
            self._constants[key] = main.name("weight")
            main.initializers.append(numpy_helper.from_array(values, self._constants[key]))
        return self._constants[key]

    def overridable(self, name: str, values: Array) -> str:
        """Add a weight of zeros, which every feed overrides with `values`."""
        if name not in self.draft.feeds:
            self.draft.feeds[name] = values = values.astype(self.dtype)
            self.scope.declare_input(name, values)
            self.scope.main.initializers.append(numpy_helper.from_array(0 * values, name))
        return name

    def _name_of(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        values = np.asarray(operand)
        return self.constant(values.astype(self.dtype) if values.dtype.kind == "f" else values)

    def ops(self, op_type: str, outputs: int, *operands: Operand, **attributes: Any) -> list[str]:
        """Add a node, unless this graph has it. Only TorchScript repeats its reading of a shape."""
        inputs = [*map(self._name_of, operands)]
        key = repr((op_type, inputs, attributes))
        if key not in self._made or (op_type == "Shape" and not self.is_dynamo):
            self._made[key] = self.scope.ops(op_type, outputs, *inputs, **attributes)
        return self._made[key]

    def op(self, op_type: str, *operands: Operand, **attributes: Any) -> str:
        return self.ops(op_type, 1, *operands, **attributes)[0]

    def layer(self, op_type: str, *operands: Operand, then: str = "", **attributes: Any) -> str:
        """Add a node that a quantizer may rewrite, and `then` a Relu or a Clip to 6."""
        return self.activation(self.op(op_type, *operands, **attributes), then)

    def activation(self, x: str, op_type: str) -> str:
        return self.op(op_type, x, *[0.0, 6.0] * (op_type == "Clip")) if op_type else x

    def size(self, x: str, axis: int) -> str:
        """Read one dimension, as a vector."""
        if self.is_dynamo:
            return self.op("Shape", x, start=axis, end=axis + 1)
        return self.op("Unsqueeze", self.op("Gather", self.op("Shape", x), axis), [0])

    def shape(self, *sizes: str | int) -> str:
        return self.op("Concat", *(s if isinstance(s, str) else [s] for s in sizes), axis=0)

    def declare(self, value: str, *shape: Dim) -> str:
        """Give a value the shape that an exporter knows. Several fusions need it."""
        self.declared.append(Result(value, self.dtype, shape).info())
        return value

    def input(self, name: str, *shape: Dim, dtype: str = "") -> str:
        info = Result(name, dtype or self.dtype, shape).info()
        for dim in (dim for dim in info.type.tensor_type.shape.dim if dim.dim_param):
            dim.denotation = f"DATA_{dim.dim_param.upper()}"
        self.draft.inputs.append(info)
        return name

    def output(self, name: str, value: str, *shape: Dim, dtype: str = "") -> None:
        """Rename a value of the main graph, and make it an output."""
        for ends in (ends for node in self.scope.nodes for ends in (node.input, node.output)):
            ends[:] = [name if each == value else each for each in ends]
        self.outputs.append(Result(name, dtype or self.dtype, shape).info())

    def branch(self, name: str, build: Callable[[], list[str]]) -> onnx.GraphProto:
        outer = self.scope, self._made, self.declared
        self.scope, self._made, self.declared = Scope(self.draft, self.scope), {}, []
        code = DTYPES[self.dtype].code
        outputs = [helper.make_tensor_value_info(value, code, None) for value in build()]
        graph = helper.make_graph(self.scope.nodes, name, [], outputs, value_info=self.declared)
        self.scope, self._made, self.declared = outer
        return graph
