"""Find every graph and every tensor in a model."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import onnx
from onnx import AttributeProto

Body = onnx.GraphProto | onnx.FunctionProto


class Held(NamedTuple):
    # The name that nodes know it by. For an attribute, the first output of its node.
    name: str
    tensor: onnx.TensorProto
    place: Literal["initializer", "attribute", "sparse-values", "sparse-indices"]
    owner: Literal["main", "subgraph", "function"]


def bodies(model: onnx.ModelProto) -> Iterator[Body]:
    """The main graph, the local functions, and all their subgraphs."""
    for top in (model.graph, *model.functions):
        yield from _with_subgraphs(top)


def _with_subgraphs(top: Body) -> Iterator[Body]:
    pending = [top]
    while pending:
        body = pending.pop()
        yield body
        for node in body.node:
            for attribute in node.attribute:
                if attribute.type == AttributeProto.GRAPH:
                    pending.append(attribute.g)
                elif attribute.type == AttributeProto.GRAPHS:
                    pending.extend(attribute.graphs)


def held_tensors(model: onnx.ModelProto) -> Iterator[Held]:
    for depth, graph in enumerate(_with_subgraphs(model.graph)):
        yield from _held_by(graph, "subgraph" if depth else "main")
    for function in model.functions:
        for body in _with_subgraphs(function):
            yield from _held_by(body, "function")


def _held_by(body: Body, owner: Literal["main", "subgraph", "function"]) -> Iterator[Held]:
    sparse = []
    if isinstance(body, onnx.GraphProto):
        yield from (Held(tensor.name, tensor, "initializer", owner) for tensor in body.initializer)
        sparse = [(tensor.values.name, tensor) for tensor in body.sparse_initializer]
    for node in body.node:
        for attribute in node.attribute:
            name = node.output[0] if node.output else node.name
            if attribute.HasField("t"):
                yield Held(name, attribute.t, "attribute", owner)
            elif attribute.HasField("sparse_tensor"):
                sparse.append((name, attribute.sparse_tensor))
            yield from (Held(name, tensor, "attribute", owner) for tensor in attribute.tensors)
            sparse += [(name, tensor) for tensor in attribute.sparse_tensors]
    for name, tensor in sparse:
        yield Held(name, tensor.values, "sparse-values", owner)
        yield Held(name, tensor.indices, "sparse-indices", owner)
