"""Small changes to a model, each of which takes one suspect out of it."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ort_roundtrip.storage.tensors import make_inline
from ort_roundtrip.storage.walk import Body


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


def keep(items: Any, is_wanted: Callable[[Any], bool]) -> None:
    """Filter a repeated field in place, as rebuilding it would copy each weight."""
    for index in reversed(range(len(items))):
        if not is_wanted(items[index]):
            del items[index]


def add_shape_outputs(graph: onnx.GraphProto, names: Iterable[str]) -> dict[str, str]:
    """Make the shape of each of these values an output, and return those outputs' names."""
    outputs = {name: f"{name}/ort-roundtrip/shape" for name in names}
    for name, output in outputs.items():
        graph.node.add(op_type="Shape", input=[name], output=[output])
        graph.output.add(name=output)
    return outputs


def separate(body: Body, operators: Iterable[str]) -> None:
    """Put an Identity on each input of such nodes, which hides from them how it was made."""
    for index in reversed(range(len(body.node))):
        node = body.node[index]
        for position, name in enumerate(node.input if node.op_type in operators else ()):
            if name:
                node.input[position] = apart = f"{node.output[0]}_input_{position}"
                body.node.insert(index, helper.make_node("Identity", [name], [apart]))


def make_dense(body: Body, folder: Path) -> None:
    for node in body.node:
        for attribute in node.attribute:
            if node.op_type == "Constant" and attribute.HasField("sparse_tensor"):
                dense = dense_tensor(attribute.sparse_tensor, folder)
                attribute.CopyFrom(helper.make_attribute("value", dense))
    if isinstance(body, onnx.GraphProto):
        body.initializer.extend(dense_tensor(each, folder) for each in body.sparse_initializer)
        body.ClearField("sparse_initializer")


def dense_tensor(sparse: onnx.SparseTensorProto, folder: Path) -> onnx.TensorProto:
    for part in (sparse.values, sparse.indices):
        make_inline(part, folder)
    values, indices = numpy_helper.to_array(sparse.values), numpy_helper.to_array(sparse.indices)
    dense = np.zeros(sparse.dims, values.dtype)
    if indices.ndim == 1:
        dense.flat[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return numpy_helper.from_array(dense, sparse.values.name)
