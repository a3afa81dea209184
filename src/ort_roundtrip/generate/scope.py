"""A graph under construction, and the state that all graphs of one model share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

from ort_roundtrip.generate.dtypes import DTYPES
from ort_roundtrip.values.arrays import Array

Dim = int | str | None
COLUMNS = 32


class Result(NamedTuple):
    """A value that becomes an output of the model."""

    name: str
    dtype: str
    shape: tuple[Dim, ...]
    # Where the order of operations may change the last bits: the size of the terms that each
    # element is summed from. An exact result has 0.
    scale: float = 0

    def info(self) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(self.name, DTYPES[self.dtype].code, self.shape)


class NeedsOpset(Exception):
    """Building stops, to start again at this opset."""

    def __init__(self, opset: int) -> None:
        self.opset = opset


@dataclass
class Draft:
    """The state that all scopes of one model share."""

    opset: int
    named_nodes: bool
    rng: np.random.Generator
    inputs: list[onnx.ValueInfoProto] = field(default_factory=list)
    # Values for the inputs whose shapes never vary.
    feeds: dict[str, Array] = field(default_factory=dict)
    # Main-graph weights that are outputs too.
    exposed: list[Result] = field(default_factory=list)
    functions: list[onnx.FunctionProto] = field(default_factory=list)
    domains: dict[str, int] = field(default_factory=dict)
    # The main graph counts its names apart from the bodies, so that two branches can repeat
    # each other's names while both add weights to the main graph.
    main_names: int = 0
    body_names: int = 0

    def require_opset(self, opset: int) -> None:
        if self.opset < opset:
            raise NeedsOpset(opset)

    def opset_imports(self) -> list[onnx.OperatorSetIdProto]:
        versions = {"": self.opset} | self.domains
        return [helper.make_opsetid(domain, version) for domain, version in versions.items()]


@dataclass
class Scope:
    draft: Draft
    parent: "Scope | None" = None
    is_function: bool = False
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    initializers: list[onnx.TensorProto] = field(default_factory=list)
    sparse: list[onnx.SparseTensorProto] = field(default_factory=list)
    # For a function: the tensors that its caller passes as attributes.
    attributes: dict[str, onnx.TensorProto] = field(default_factory=dict)

    @property
    def main(self) -> "Scope":
        return self.parent.main if self.parent else self

    @property
    def is_within_function(self) -> bool:
        return self.is_function or (self.parent is not None and self.parent.is_within_function)

    def name(self, stem: str) -> str:
        if self.parent is None:
            self.draft.main_names += 1
            return f"{stem}_{self.draft.main_names}"
        self.draft.body_names += 1
        return f"inner_{stem}_{self.draft.body_names}"

    def ops(self, op_type: str, outputs: int, *inputs: str, **attributes: Any) -> list[str]:
        """Add a node with several outputs. `op_type` may start with its domain."""
        domain, _, op_type = op_type.rpartition(".")
        if domain:
            self.draft.domains.setdefault(domain, 4 if domain == "ai.onnx.ml" else 1)
        names = [self.name(op_type.lower()) for _ in range(outputs)]
        label = f"node_{names[0]}" if self.draft.named_nodes else None
        node = helper.make_node(op_type, inputs, names, label, domain=domain or None, **attributes)
        self.nodes.append(node)
        return names

    def op(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        return self.ops(op_type, 1, *inputs, **attributes)[0]

    def add_input(self, stem: str, values: Array) -> str:
        name = self.main.name(stem)
        self.declare_input(name, values)
        self.draft.feeds[name] = values
        return name

    def declare_input(self, name: str, like: Array) -> None:
        code = helper.np_dtype_to_tensor_dtype(like.dtype)
        self.draft.inputs.append(helper.make_tensor_value_info(name, code, like.shape))

    def graph(
        self, name: str, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[Result]
    ) -> onnx.GraphProto:
        infos = [result.info() for result in outputs]
        return helper.make_graph(
            self.nodes, name, inputs, infos, self.initializers, sparse_initializer=self.sparse
        )
