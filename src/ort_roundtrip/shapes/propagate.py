"""Fix a model's inputs, and write into it the shapes that follow from them.

Only the inputs, the weights and the operators are facts. Every other declared size is a claim,
which inference never sees, because exporters leave stale sizes and reuse names.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import onnx
from onnx import TensorProto, TensorShapeProto, ValueInfoProto, helper

from ort_roundtrip.shapes.dimensions import (
    Dimension,
    Shapes,
    declared_in,
    dims_of,
    fed_inputs,
    fix_inputs,
    initializer_shapes,
    is_free,
    is_static,
    name_of,
    requested_sizes,
    reused_names,
    size_of,
)
from ort_roundtrip.shapes.infer import adopt, inferred
from ort_roundtrip.storage.surgery import keep, nodes_within, subgraphs
from ort_roundtrip.storage.tensors import byte_size, clear_data, is_external, make_inline
from ort_roundtrip.storage.walk import Body, held_tensors
from ort_roundtrip.text import listed

# No shape is computed from a larger tensor, so inference need not see its values.
_LARGEST_SHAPE_INPUT = 1024
# The kernels of other operators, such as BeamSearch, take their settings from a subgraph's shapes.
_CONTROL_FLOW = ("If", "Loop", "Scan", "SequenceMap")


class Propagation(NamedTuple):
    warnings: list[str]
    # The values that lost a size which may well have been right.
    unproven: list[str]
    # Why inference holds the sizes to be impossible, if it does. Only the inputs are fixed then.
    contradiction: str


class _Scope(NamedTuple):
    body: Body
    claims: list[ValueInfoProto]
    # The values whose claims stand unless inference contradicts them.
    tolerated: set[str]


def fix_and_propagate(
    model: onnx.ModelProto, folder: Path, shapes: Shapes, dims: Mapping[str, int]
) -> Propagation:
    """Fix the inputs, then write each size that follows. `folder` holds the data files."""
    sizes, reused = requested_sizes(model, shapes, dims), list(reused_names(model, shapes))
    before = _skeleton(model, folder)
    after = deepcopy(before)
    spared = fix_inputs(model, shapes, sizes)
    for ours, fixed in zip(after.graph.input, model.graph.input, strict=False):
        ours.CopyFrom(fixed)
    after = inferred(after)
    contradiction = _contradiction(before, after)
    proof = before if contradiction else after
    stale, unproven = _settle_claims(model, proof, sizes)
    adopt(model.graph, proof.graph)
    warnings = {
        "inputs stay dynamic, as their defaults have other shapes": spared,
        "stale shapes were dropped, as the operators give others": stale,
    }
    lines = [f"these {what}: {listed(names)}" for what, names in warnings.items() if names]
    return Propagation([*reused, *lines], unproven, contradiction)


def _skeleton(model: onnx.ModelProto, folder: Path) -> onnx.ModelProto:
    """Return a copy with no claims, and with only the weights that can decide a shape."""
    skeleton = deepcopy(model)
    for _, tensor, *_ in held_tensors(skeleton):
        if byte_size(tensor) <= _LARGEST_SHAPE_INPUT:
            make_inline(tensor, folder)
        elif not is_external(tensor) and tensor.data_type != TensorProto.STRING:
            clear_data(tensor)
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="unread")
    for value in (value for scope in _scopes(skeleton) for value in scope.claims):
        if _declared_dims(value) is not None:
            _tensor_type(value).ClearField("shape")
    graph, fed = skeleton.graph, {value.name for value in fed_inputs(model)}
    defaults = {value.name for value in graph.input} - fed if model.ir_version >= 4 else set()
    # onnx would let a second declaration of an input or a weight hide its shape.
    given = {*fed, *initializer_shapes(graph)}
    for values in (graph.value_info, graph.output):
        keep(values, lambda value: value.name not in given)
    # A caller may feed other values in place of a default.
    keep(graph.initializer, lambda tensor: tensor.name not in defaults)
    for sparse in graph.sparse_initializer:
        if sparse.values.name not in defaults:
            name, kind = sparse.values.name, sparse.values.data_type
            graph.input.append(helper.make_tensor_value_info(name, kind, sparse.dims))
    graph.ClearField("sparse_initializer")
    # protobuf frees what was cleared only with the whole message.
    return deepcopy(skeleton)


def _scopes(model: onnx.ModelProto) -> list[_Scope]:
    """Return the claims of each graph and function, in an order that copies of the model share."""
    graph = model.graph
    # The declared shape of an output that no node reads is documentation, and changes no answer.
    unread = {value.name for value in graph.output}
    for node in graph.node:
        # A branch may give its own values the names of its node's outputs.
        unread -= {name for n in nodes_within(node, model) for name in n.input} - {*node.output}
    scopes = [_Scope(graph, [*graph.value_info, *graph.output], unread)]
    scopes += [_Scope(function, [*function.value_info], set()) for function in model.functions]
    for scope in scopes:
        for node in (node for node in scope.body.node if node.op_type in _CONTROL_FLOW):
            for body in subgraphs(node):
                # ORT builds a Loop's counter and condition as they are declared, and so too its
                # stacked outputs when there is no iteration.
                is_loop = node.op_type == "Loop"
                claims = [*body.input[2 * is_loop :], *body.value_info, *body.output]
                stacked = body.output[len(body.input) - 1 :] if is_loop else ()
                scopes.append(_Scope(body, claims, {value.name for value in stacked}))
    return scopes


def _tensor_type(value: ValueInfoProto) -> onnx.TypeProto.Tensor:
    """Return the type of a tensor, or of the tensors in a sequence or an optional."""
    kind = value.type
    while (holder := kind.WhichOneof("value")) in ("sequence_type", "optional_type"):
        kind = getattr(kind, holder).elem_type
    return kind.tensor_type


def _declared_dims(value: ValueInfoProto) -> Sequence[Dimension] | None:
    tensor = _tensor_type(value)
    return tensor.shape.dim if tensor.HasField("shape") else None


def _settle_claims(
    model: onnx.ModelProto, proof: onnx.ModelProto, sizes: Mapping[str, int]
) -> tuple[list[str], list[str]]:
    """Make each claim agree with `proof`. Return the values that were wrong, and the unproven.

    An unproven size goes too: beside the sizes that are now fixed, ORT would fold it into answers.
    """
    stale, unproven = [], []
    still_free = {name_of(dim) for value in model.graph.input for dim in dims_of(value)} - {""}
    for scope, proven in zip(_scopes(model), _scopes(proof), strict=True):
        facts = _shapes_in(proven.body)
        where = "" if scope.body is model.graph else f" in {scope.body.name}"
        for value in scope.claims:
            if (dims := _declared_dims(value)) is None:
                continue
            label, known = value.name + where, facts.get(value.name, [Dimension()] * len(dims))
            if len(known) != len(dims):
                stale.append(label)
                _tensor_type(value).shape.CopyFrom(TensorShapeProto(dim=[{}] * len(known)))
            for dim, fact in zip(_tensor_type(value).shape.dim, known, strict=True):
                claimed = size_of(dim.dim_param, sizes) if is_free(dim) else dim.dim_value
                if not is_free(fact):
                    stale += [label] if claimed not in (None, fact.dim_value) else []
                    dim.dim_value = fact.dim_value
                elif claimed is not None and fact.dim_param in still_free:
                    stale.append(label)
                    dim.dim_param = fact.dim_param
                elif claimed is not None and value.name not in scope.tolerated:
                    unproven += [] if is_free(dim) else [label]
                    dim.ClearField("value")
    return stale, unproven


def _shapes_in(body: Body) -> dict[str, Sequence[Dimension]]:
    shapes = {v.name: dims for v in declared_in(body) if (dims := _declared_dims(v)) is not None}
    weights = initializer_shapes(body) if isinstance(body, onnx.GraphProto) else {}
    return shapes | {name: [Dimension(dim_value=n) for n in dims] for name, dims in weights.items()}


def _contradiction(before: onnx.ModelProto, after: onnx.ModelProto) -> str:
    # Strict inference rejects some models that run, so only a new complaint counts.
    if complaints := _complaints(after):
        old = {line.partition("): ")[0] for line in _complaints(before)}
        complaints = [] if complaints[0].partition("): ")[0] in old else complaints
    return next(chain(complaints, _impossible_reshapes(after.graph)), "").rstrip(".")


def _complaints(skeleton: onnx.ModelProto) -> list[str]:
    try:
        onnx.shape_inference.infer_shapes(skeleton, strict_mode=True)
    except Exception as error:
        return str(error).rpartition("Inference error(s): ")[2].strip().splitlines()
    return []


def _impossible_reshapes(graph: onnx.GraphProto) -> Iterator[str]:
    """Find the sizes that tracing baked into a Reshape, which inference takes on trust."""
    values = filter(is_static, declared_in(graph))
    shapes = {value.name: [dim.dim_value for dim in dims_of(value)] for value in values}
    for node in graph.node:
        if node.op_type == "Reshape" and node.input and node.output:
            old, new = shapes.get(node.input[0]), shapes.get(node.output[0])
            if old is not None and new is not None and math.prod(old) != math.prod(new):
                yield f"the Reshape that gives {node.output[0]!r} cannot make {new} of {old}"
