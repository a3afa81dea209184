"""A graph from which any part can be cut out and run."""

from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from copy import deepcopy
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import NodeProto, helper

from ort_roundtrip.shapes.dimensions import is_container
from ort_roundtrip.storage.surgery import keep, nodes_within, subgraphs
from ort_roundtrip.storage.tensors import byte_size, is_external, make_inline, span_of
from ort_roundtrip.storage.walk import bodies, held_tensors
from ort_roundtrip.values.arrays import is_part

Values = Mapping[str, Any]
# Runs a model with the optimizer off, once for each set of inputs.
Runner = Callable[[onnx.ModelProto, Sequence[Values]], list[dict[str, Any]]]

# Before this, each weight has to be an input too.
_FIRST_IR_WITH_CONSTANTS = 4
# A smaller branch is a good enough region as it is.
_NODES_WORTH_ENTERING = 8
_WEIGHTS_OF_A_TURN = 1 << 28
_HIGHEST_RANK = 8


class Bits(np.ndarray[Any, Any]):
    """A tensor of a type that numpy lacks. It can be compared, but not fed to another region."""


class Parts(dict[str, Any]):
    """An input that is a sequence or a map, as the arrays that a feed holds for it."""


def flat(values: Values) -> dict[str, Any]:
    """Return these values in the form in which the worker takes a feed."""
    each = (value if isinstance(value, Parts) else {n: value} for n, value in values.items())
    return {name: array for parts in each for name, array in parts.items()}


class Part(NamedTuple):
    nodes: list[NodeProto]
    # The known values that they read.
    inputs: list[str]

    @property
    def made(self) -> list[str]:
        return [name for node in self.nodes for name in node.output if name]


def reads(node: NodeProto) -> list[str]:
    """Return the node's inputs, and the outer values that its subgraphs use."""
    names = list(filter(None, node.input))
    for body in subgraphs(node):
        used = [name for inner in body.node for name in reads(inner)]
        own = {*_defined(body), *(value.name for value in body.input)}
        names += [n for n in (*used, *(value.name for value in body.output)) if n not in own]
    return names


def _defined(body: onnx.GraphProto) -> set[str]:
    made = {name for node in body.node for name in node.output if name}
    return (
        made | {t.name for t in body.initializer} | {t.values.name for t in body.sparse_initializer}
    )


class Graph:
    def __init__(self, model: onnx.ModelProto, folders: Sequence[Path], run: Runner) -> None:
        """A data file is in the first of `folders` that has it."""
        self.whole, self._folders, self.run = model, folders, run
        self._declared: dict[str, onnx.ValueInfoProto] = {v.name: v for v in model.graph.input}
        self.weights = {tensor.name: tensor for tensor in model.graph.initializer}
        self._sparse = {each.values.name: each for each in model.graph.sparse_initializer}
        self._index(list(model.graph.node))

    def _index(self, nodes: list[NodeProto]) -> None:
        self.nodes, self._reads = nodes, [reads(node) for node in nodes]
        self.places = {name: at for at, node in enumerate(nodes) for name in node.output if name}

    def by_input(self, feed: Values) -> dict[str, Any]:
        values = dict(feed)
        for value in filter(is_container, self.whole.graph.input):
            values[value.name] = Parts({n: values.pop(n) for n in feed if is_part(n, value.name)})
        return values

    def maker(self, name: str) -> str:
        return self.nodes[self.places[name]].op_type if name in self.places else ""

    def load_of(self, node: NodeProto) -> int:
        """The bytes of the weights that it reads."""
        return sum(byte_size(self.weights[n]) for n in reads(node) if n in self.weights)

    def part(self, outputs: Iterable[str], known: Container[str]) -> Part:
        """Return the nodes and inputs needed to compute `outputs` from the known values."""
        pending, seen, places, inputs = list(outputs), set(), set[int](), []
        while pending:
            if (name := pending.pop()) in seen:
                continue
            seen.add(name)
            if name in known:
                inputs.append(name)
            elif (at := self.places.get(name)) is not None and at not in places:
                places.add(at)
                pending += self._reads[at]
        part = Part([self.nodes[at] for at in sorted(places)], [])
        # A node with several outputs makes them all, and no input may have the name of one.
        made = set(part.made)
        return part._replace(inputs=[name for name in inputs if name not in made])

    def model(self, part: Part, values: Values, outputs: Sequence[str]) -> onnx.ModelProto:
        """Build the part's model, with its weights inline and its inputs typed as `values` are."""
        model = onnx.ModelProto(
            ir_version=max(self.whole.ir_version, _FIRST_IR_WITH_CONSTANTS),
            opset_import=self.whole.opset_import,
            functions=self.whole.functions,
        )
        graph, has_defaults = model.graph, self.whole.ir_version >= _FIRST_IR_WITH_CONSTANTS
        graph.name = "region"
        graph.node.extend(part.nodes)
        graph.input.extend(self._described(name, values[name]) for name in part.inputs)
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        used = dict.fromkeys([*(name for node in part.nodes for name in reads(node)), *outputs])
        for name in (name for name in used if name not in part.inputs):
            if name in self._sparse:
                graph.sparse_initializer.append(self._sparse[name])
            elif name in self.weights:
                graph.initializer.append(self.weights[name])
                if has_defaults and name in self._declared:
                    graph.input.append(self._declared[name])
        for body in bodies(model):
            _drop_repeated_weights(body)
        for tensor in (held.tensor for held in held_tensors(model) if is_external(held.tensor)):
            having = (f for f in self._folders if (f / span_of(tensor).location).is_file())
            make_inline(tensor, next(having, self._folders[0]))
        return model

    def _described(self, name: str, value: Any) -> onnx.ValueInfoProto:
        if name in self._declared:
            return self._declared[name]
        code = helper.np_dtype_to_tensor_dtype(value.dtype)
        # A Resize does not load if its sizes are gathered from a vector of unknown length.
        is_shape = value.dtype == np.int64 and value.ndim == 1 and value.size <= _HIGHEST_RANK
        dims = value.shape if is_shape else [None] * value.ndim
        return helper.make_tensor_value_info(name, code, dims)

    def compute(self, outputs: Sequence[str], values: Values) -> dict[str, Any]:
        part = self.part(outputs, values)
        feed = {name: values[name] for name in part.inputs}
        return self.run(self.model(part, values, outputs), [feed])[0]

    def compute_in_turns(self, outputs: Collection[str], feed: Values) -> dict[str, Any]:
        """The tensors among `outputs`, where the weights on the way may not fit in one model."""
        values, nodes, load = dict(feed), self.part(outputs, feed).nodes, 0
        last_read = {name: at for at, node in enumerate(nodes) for name in reads(node)}
        made: list[str] = []
        for at, node in enumerate(nodes):
            made += node.output if node.op_type != "Constant" else ()
            load += self.load_of(node)
            if load > _WEIGHTS_OF_A_TURN or node is nodes[-1]:
                live = {*outputs, *feed, *(name for name, last in last_read.items() if last > at)}
                names = [name for name in made if name in live]
                got = self.compute(names, values) if names else {}
                values = {name: value for name, value in values.items() if name in live}
                values |= {name: a for name, a in got.items() if type(a) is np.ndarray}
                made, load = [], 0
        return values

    def taking_branches(self, feed: Values) -> "Graph":
        """Replace each large If, which may be the whole model, by the branch that it takes."""
        graph = Graph(self.whole, self._folders, self.run)
        graph._enter_branches(feed)
        return graph

    def _enter_branches(self, feed: Values) -> None:
        at = 0
        while at < len(self.nodes):
            node, at = self.nodes[at], at + 1
            sizes = [len(body.node) for body in subgraphs(node)]
            if node.op_type != "If" or max(sizes) < _NODES_WORTH_ENTERING:
                continue
            condition = node.input[0]
            is_true = np.all(
                (feed if condition in feed else self.compute([condition], feed))[condition]
            )
            branch = helper.get_node_attr_value(node, "then_branch" if is_true else "else_branch")
            # A branch may use a name that the graph around it has for another value.
            taken = {*self.places, *self.weights, *self._sparse, *self._declared}
            while shared := taken & _defined(branch):
                branch = renamed(branch, {name: f"{name}/in_branch" for name in shared})
            self.weights |= {tensor.name: tensor for tensor in branch.initializer}
            self._sparse |= {each.values.name: each for each in branch.sparse_initializer}
            ends = zip(branch.output, node.output, strict=True)
            copies = [helper.make_node("Identity", [end.name], [name]) for end, name in ends]
            at -= 1
            self._index([*self.nodes[:at], *branch.node, *copies, *self.nodes[at + 1 :]])


def cut(model: onnx.ModelProto, is_suspect: Callable[[NodeProto], bool]) -> None:
    """Remove each output that depends on a suspect node, and whatever only those outputs need."""
    graph, whole = model.graph, Graph(model, [], lambda model, feeds: [])
    suspects = {id(node) for node in whole.nodes if any(map(is_suspect, nodes_within(node, model)))}

    def is_clean(output: onnx.ValueInfoProto) -> bool:
        return suspects.isdisjoint(map(id, whole.part([output.name], ()).nodes))

    keep(graph.output, is_clean)
    prune(model)


def prune(model: onnx.ModelProto) -> None:
    """Remove the nodes, weights and functions that no output needs."""
    graph, whole = model.graph, Graph(model, [], lambda model, feeds: [])
    part = whole.part((output.name for output in graph.output), ())
    needed = {*part.made, *(v.name for v in graph.output), *chain(*map(reads, part.nodes))}
    called = {(n.domain, n.op_type) for node in part.nodes for n in nodes_within(node, model)}
    unused = whole.weights.keys() - needed
    keep(graph.node, lambda node: not needed.isdisjoint(node.output))
    keep(graph.initializer, lambda tensor: tensor.name in needed)
    keep(graph.sparse_initializer, lambda tensor: tensor.values.name in needed)
    keep(graph.input, lambda value: value.name not in unused)
    keep(graph.value_info, lambda value: value.name in needed)
    keep(model.functions, lambda function: (function.domain, function.name) in called)


def renamed(branch: onnx.GraphProto, names: Mapping[str, str]) -> onnx.GraphProto:
    copy = deepcopy(branch)
    pending = [copy]
    for body in pending:
        sparse = (each.values for each in body.sparse_initializer)
        for value in (*body.input, *body.output, *body.value_info, *body.initializer, *sparse):
            value.name = names.get(value.name, value.name)
        for node in body.node:
            for ends in (node.input, node.output):
                ends[:] = [names.get(name, name) for name in ends]
            pending += subgraphs(node)
    return copy


def _drop_repeated_weights(body: onnx.GraphProto | onnx.FunctionProto) -> None:
    """Several releases save a subgraph's weights twice."""
    if isinstance(body, onnx.GraphProto):
        seen: set[str] = set()

        def is_first(tensor: onnx.TensorProto) -> bool:
            is_new = tensor.name not in seen
            seen.add(tensor.name)
            return is_new

        keep(body.initializer, is_first)
