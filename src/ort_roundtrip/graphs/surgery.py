"""Small changes to a model, each of which takes one suspect out of it."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

Body = onnx.GraphProto | onnx.FunctionProto


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def nodes_within(node: onnx.NodeProto, model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """The node, and all those of its subgraphs and of the local function that it calls."""
    called = [f for f in model.functions if (f.domain, f.name) == (node.domain, node.op_type)]
    yield node
    inner: list[Body] = [*subgraphs(node), *called]
    for body in inner:
        for each in body.node:
            yield from nodes_within(each, model)


def cut(model: onnx.ModelProto, is_suspect: Callable[[onnx.NodeProto], bool]) -> None:
    """Remove each output that depends on a suspect, and whatever only those outputs need."""
    graph, gone = model.graph, set[str]()
    for node in graph.node:
        within = list(nodes_within(node, model))
        if any(is_suspect(each) or gone.intersection(each.input) for each in within):
            gone.update(filter(None, node.output))
    keep(graph.output, lambda output: output.name not in gone)
    prune(model)


def prune(model: onnx.ModelProto) -> None:
    """Remove the nodes, weights and functions that no output needs."""
    graph = model.graph
    needed, called = {output.name for output in graph.output}, set()
    for node in reversed(graph.node):
        if needed.intersection(filter(None, node.output)):
            for each in nodes_within(node, model):
                needed.update(each.input, (o.name for g in subgraphs(each) for o in g.output))
                called.add((each.domain, each.op_type))
    needed.discard("")
    unused = {tensor.name for tensor in graph.initializer} - needed
    keep(graph.node, lambda node: bool(needed.intersection(node.output)))
    keep(graph.initializer, lambda tensor: tensor.name in needed)
    keep(graph.sparse_initializer, lambda tensor: tensor.values.name in needed)
    keep(graph.input, lambda value: value.name not in unused)
    keep(graph.value_info, lambda value: value.name in needed)
    keep(model.functions, lambda function: (function.domain, function.name) in called)


def keep(items: Any, is_wanted: Callable[[Any], bool]) -> None:
    """Filter a repeated field in place, as rebuilding it would copy each weight."""
    for index in reversed(range(len(items))):
        if not is_wanted(items[index]):
            del items[index]


def separate(body: Body, operators: Iterable[str]) -> None:
    """Put an Identity on each input of such nodes, which hides from them how it was made."""
    for index in reversed(range(len(body.node))):
        node = body.node[index]
        for position, name in enumerate(node.input if node.op_type in operators else ()):
            if name:
                node.input[position] = apart = f"{node.output[0]}_input_{position}"
                body.node.insert(index, helper.make_node("Identity", [name], [apart]))


def make_dense(body: Body) -> None:
    """The values and indices must be inline."""
    for node in body.node:
        for attribute in node.attribute:
            if node.op_type == "Constant" and attribute.HasField("sparse_tensor"):
                attribute.CopyFrom(helper.make_attribute("value", _dense(attribute.sparse_tensor)))
    if isinstance(body, onnx.GraphProto):
        body.initializer.extend(map(_dense, body.sparse_initializer))
        body.ClearField("sparse_initializer")


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    values, indices = numpy_helper.to_array(sparse.values), numpy_helper.to_array(sparse.indices)
    dense = np.zeros(sparse.dims, values.dtype)
    if indices.ndim == 1:
        dense.flat[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return numpy_helper.from_array(dense, sparse.values.name)
