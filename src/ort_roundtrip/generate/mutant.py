"""From a mutant to its model and inputs. Stored cases rely on this, so it must never change."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ort_roundtrip.generate.patterns import Pattern, parse_pattern
from ort_roundtrip.generate.sketch import OPEN_DIMENSION
from ort_roundtrip.values.arrays import Array
from ort_roundtrip.values.models import Mutant

_CONDITION = "take_first"


@dataclass(frozen=True)
class Built:
    model: onnx.ModelProto
    pattern: Pattern
    seed: int

    def feeds(self, sizes: Sequence[int]) -> dict[str, Array]:
        """The batch takes the first size. Any other would break a mutant's narrow fit."""
        pattern, graph = self.pattern, self.model.graph
        if OPEN_DIMENSION in pattern.sizes.items() and _is_open(graph):
            pattern = replace(pattern, sizes={**pattern.sizes, OPEN_DIMENSION[0]: sizes[0]})
        feed = pattern.inputs(self.seed)
        for tensor in graph.initializer:
            if tensor.name not in pattern.ranges:
                feed.pop(tensor.name, None)
        if any(value.name == _CONDITION for value in graph.input):
            feed[_CONDITION] = np.array(self.seed % 2 == 0)
        return feed


def _is_open(graph: onnx.GraphProto) -> bool:
    return any(d.denotation for value in graph.input for d in value.type.tensor_type.shape.dim)


def build_mutant(mutant: Mutant, seed: int) -> Built:
    pattern = parse_pattern(mutant.pattern or "of this case", mutant.text)
    pattern = replace(pattern, values=mutant.values)
    model = pattern.model(seed)
    del model.metadata_props[:]
    graph = model.graph
    _declare_dimensions(graph, mutant.shapes, pattern)
    if mutant.named_nodes:
        for node in graph.node:
            node.name = f"node_{next(filter(None, node.output))}"
    inputs = {value.name for value in graph.input}
    weights = [tensor for tensor in graph.initializer if tensor.name not in inputs]
    overridable = [tensor for tensor in graph.initializer if tensor.name in inputs]
    is_in_body = mutant.owner != "main" and not mutant.captured
    constants: list[onnx.NodeProto] = []
    if mutant.holder == "constant" or (is_in_body and mutant.owner == "function"):
        constants = [helper.make_node("Constant", [], [w.name], value=w) for w in weights]
        weights = []
    nodes = list(graph.node)
    if is_in_body:
        nodes, constants, weights = _OWNERS[mutant.owner](model, constants + nodes, weights), [], []
    elif mutant.owner != "main":
        nodes = _OWNERS[mutant.owner](model, nodes, [])
    graph.CopyFrom(
        helper.make_graph(
            constants + nodes, graph.name, graph.input, graph.output, overridable + weights
        )
    )
    return Built(model, pattern, seed)


def unwrapped(mutant: Mutant, seed: int) -> onnx.ModelProto:
    """Build the mutant's graph outside any body, with free shapes and the same outputs' names."""
    model = build_mutant(
        replace(mutant, shapes="unnamed", holder="initializer", owner="main"), seed
    ).model
    for value in model.graph.output if mutant.owner in ("if", "loop") else ():
        model.graph.node.append(helper.make_node("Identity", [value.name], [f"{value.name}_out"]))
        value.name += "_out"
    return model


def fits_its_owner(mutant: Mutant) -> bool:
    """Return whether the mutant is valid in its body, which cannot give every type."""
    model = build_mutant(mutant, 0).model
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def _declare_dimensions(graph: onnx.GraphProto, shapes: str, pattern: Pattern) -> None:
    constants = {tensor.name for tensor in graph.initializer}
    for value in (value for value in graph.input if value.name not in constants):
        for dim in value.type.tensor_type.shape.dim:
            if shapes == "static":
                dim.dim_value = pattern.sizes.get(dim.dim_param, dim.dim_value)
            elif shapes != "declared" and not dim.dim_param:
                dim.dim_param = f"size{dim.dim_value}"
            if dim.dim_param:
                dim.denotation = f"DATA_{dim.dim_param.upper()}"
            if shapes == "unnamed":
                dim.ClearField("dim_param")


Nodes = list[onnx.NodeProto]


def _body(model: onnx.ModelProto, nodes: Nodes, weights: list[TensorProto]) -> onnx.GraphProto:
    """The graph as a body. Its results pass to the main graph under new names."""
    body = helper.make_graph(nodes, "body", [], model.graph.output, weights)
    for value in model.graph.output:
        value.name += "_out"
    return body


def _output_names(model: onnx.ModelProto) -> list[str]:
    return [value.name for value in model.graph.output]


def _if(model: onnx.ModelProto, nodes: Nodes, weights: list[TensorProto]) -> Nodes:
    body = _body(model, nodes, weights)
    model.graph.input.append(helper.make_tensor_value_info(_CONDITION, TensorProto.BOOL, []))
    branches = {"then_branch": body, "else_branch": body}
    return [helper.make_node("If", [_CONDITION], _output_names(model), None, None, "", **branches)]


def _loop(model: onnx.ModelProto, nodes: Nodes, weights: list[TensorProto]) -> Nodes:
    """Two turns, of which the second is kept: a kernel may spoil its own weights in the first."""
    body = _body(
        model, [*nodes, helper.make_node("Identity", ["loop_going"], ["loop_goes_on"])], weights
    )
    body.input.append(helper.make_tensor_value_info("loop_turn", TensorProto.INT64, []))
    body.input.append(helper.make_tensor_value_info("loop_going", TensorProto.BOOL, []))
    body.output.insert(0, helper.make_tensor_value_info("loop_goes_on", TensorProto.BOOL, []))
    names = _output_names(model)
    return [
        helper.make_node(
            "Constant", [], ["loop_turns"], value=numpy_helper.from_array(np.array(2))
        ),
        helper.make_node("Constant", [], ["loop_last"], value=numpy_helper.from_array(np.array(1))),
        helper.make_node(
            "Loop", ["loop_turns", ""], [f"{name}_turns" for name in names], body=body
        ),
        *(helper.make_node("Gather", [f"{name}_turns", "loop_last"], [name]) for name in names),
    ]


def _function(model: onnx.ModelProto, nodes: Nodes, weights: list[TensorProto]) -> Nodes:
    made = {name for node in nodes for name in node.output}
    given = [value.name for value in (*model.graph.input, *model.graph.initializer)]
    arguments = [name for name in dict.fromkeys(given) if name not in made]
    names = _output_names(model)
    model.functions.append(
        helper.make_function("whole", "Graph", arguments, names, nodes, model.opset_import)
    )
    model.opset_import.append(helper.make_opsetid("whole", 1))
    return [helper.make_node("Graph", arguments, names, domain="whole")]


_OWNERS: dict[str, Callable[[onnx.ModelProto, Nodes, list[TensorProto]], Nodes]] = {
    "if": _if,
    "loop": _loop,
    "function": _function,
}
