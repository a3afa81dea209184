"""A pattern as plain values that are cheap to edit, and the way from its text and back."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, Literal, NamedTuple

import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from ort_roundtrip.generate.patterns import Pattern, Range, declared_weights

Shape = tuple[int, ...]

# The one dimension that takes its size from a case's steps, while it has the usual size.
OPEN_DIMENSION = ("batch", 2)
_WORD = re.compile(r"[A-Za-z_]\w*")
_PLAIN_ATTRIBUTES = ("INT", "INTS", "FLOAT", "FLOATS", "STRING")


class Verbatim(str):
    """An attribute that is kept as text, with its name: a subgraph, a tensor or an empty list."""


class Node(NamedTuple):
    # With its domain, unless that is ONNX's own.
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = {}

    @property
    def kind(self) -> str:
        return self.op.rpartition(".")[2]

    def reads(self) -> set[str]:
        """Return the node's inputs, and each word of its subgraphs, which may capture a value."""
        kept = [text for text in self.attributes.values() if isinstance(text, Verbatim)]
        return {*self.inputs, *_WORD.findall(" ".join(kept))}

    def renamed(self, names: Mapping[str, str]) -> "Node":
        def rename(text: Verbatim) -> Verbatim:
            return Verbatim(_WORD.sub(lambda word: names.get(word[0], word[0]), text))

        return Node(
            self.op,
            tuple(names.get(name, name) for name in self.inputs),
            tuple(names.get(name, name) for name in self.outputs),
            {k: rename(v) if isinstance(v, Verbatim) else v for k, v in self.attributes.items()},
        )


class Leaf(NamedTuple):
    """A value that no node computes."""

    type: int
    shape: Shape
    # Repeated to fill the shape. Without any, the seed draws them from `span`.
    values: tuple[Any, ...] = ()
    span: Range | None = None
    # An overridable constant with a span is fed other values than its own.
    role: Literal["constant", "input", "overridable"] = "constant"
    # For each axis of an input: the name of its dimension if that is free, or else "".
    free: tuple[str, ...] = ()


class Info(NamedTuple):
    """What is known of a value. A type of 0, like a shape or a size of None, is unknown."""

    type: int = 0
    shape: tuple[int | None, ...] | None = None


@dataclass(frozen=True)
class Sketch:
    nodes: tuple[Node, ...]
    sources: Mapping[str, Leaf]
    outputs: tuple[str, ...]
    opset: int
    domains: Mapping[str, int] = field(default_factory=dict)
    functions: str = ""
    # The session config entries that go with it.
    config: Mapping[str, str] = field(default_factory=dict)

    def fresh(self, stem: str) -> str:
        taken = {*self.sources, *(name for node in self.nodes for name in node.outputs)}
        return next(name for number in count(1) if (name := f"{stem}_{number}") not in taken)

    def uses(self, name: str) -> Iterator[tuple[int, int]]:
        """The index of each node that reads the value, and of its input."""
        for at, node in enumerate(self.nodes):
            yield from ((at, slot) for slot, read in enumerate(node.inputs) if read == name)

    def with_nodes(self, at: int, *nodes: Node) -> "Sketch":
        return replace(self, nodes=(*self.nodes[:at], *nodes, *self.nodes[at + 1 :]))

    def with_sources(self, sources: Mapping[str, Leaf]) -> "Sketch":
        return replace(self, sources={**self.sources, **sources})

    def with_input(self, at: int, slot: int, name: str) -> "Sketch":
        inputs = [*self.nodes[at].inputs, *[""] * (slot + 1 - len(self.nodes[at].inputs))]
        inputs[slot] = name
        while inputs and not inputs[-1]:
            inputs.pop()
        return self.with_nodes(at, self.nodes[at]._replace(inputs=tuple(inputs)))

    def pruned(self) -> "Sketch":
        """Drop the nodes and leaves that no output needs."""
        needed, nodes = set(self.outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(filter(None, node.outputs)):
                needed |= node.reads()
                nodes.append(node)
        sources = {name: source for name, source in self.sources.items() if name in needed}
        return replace(self, nodes=tuple(reversed(nodes)), sources=sources)


def type_name(code: int) -> str:
    return str(TensorProto.DataType.Name(code)).lower()


def can_be_fed(code: int) -> bool:
    """ORT's Python API takes only the types that numpy has."""
    return bool(helper.tensor_dtype_to_np_dtype(code).isbuiltin == 1)


def is_float(code: int) -> bool:
    return code == TensorProto.DOUBLE or "float" in type_name(code)


def sketch_of(pattern: Pattern) -> Sketch:
    model, sources = pattern.skeleton(), {}
    for value in (*model.graph.input, *declared_weights(model)):
        kind = value.type.tensor_type
        shape = tuple(pattern.sizes.get(dim.dim_param, dim.dim_value) for dim in kind.shape.dim)
        source = Leaf(kind.elem_type, shape, span=pattern.ranges.get(value.name))
        if value in model.graph.input:
            source = source._replace(role="input", free=tuple(d.dim_param for d in kind.shape.dim))
        elif source.span and source.span[0] == source.span[1]:
            source = Leaf(source.type, shape, source.span[:1])
        sources[value.name] = source
    for tensor in model.graph.initializer:
        values = tuple(numpy_helper.to_array(tensor).ravel().tolist())
        source = Leaf(tensor.data_type, tuple(tensor.dims), values)
        if tensor.name in sources:
            source = source._replace(role="overridable", span=sources[tensor.name].span)
        sources[tensor.name] = source
    domains = {entry.domain: entry.version for entry in model.opset_import}
    return Sketch(
        tuple(map(_node_of, model.graph.node)),
        sources,
        tuple(value.name for value in model.graph.output),
        domains.pop(""),
        domains,
        "\n".join(map(onnx.printer.to_text, model.functions)),
        pattern.config,
    )


def _node_of(node: onnx.NodeProto) -> Node:
    op = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
    attributes = {each.name: attribute_value(each) for each in node.attribute}
    return Node(op, tuple(node.input), tuple(node.output), attributes)


def attribute_value(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if AttributeProto.AttributeType.Name(attribute.type) in _PLAIN_ATTRIBUTES and value != []:
        return value.decode() if isinstance(value, bytes) else value
    alone = onnx.printer.to_text(onnx.NodeProto(attribute=[attribute]))
    return Verbatim(" ".join(alone[alone.index("<") + 1 : alone.rindex(">")].split()))
