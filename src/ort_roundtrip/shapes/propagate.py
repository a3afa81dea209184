"""Carry fixed input shapes through the main graph, and see whether they contradict it."""

import contextlib
import logging
import math
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path

import onnx
from onnx import AttributeProto, TensorProto, helper

from ort_roundtrip.errors import InputError
from ort_roundtrip.shapes.compute import computed_shapes
from ort_roundtrip.shapes.dimensions import (
    Shapes,
    dims_of,
    fed_inputs,
    has_rank,
    is_free,
    is_static,
)
from ort_roundtrip.shapes.fix import declared_in, fix_shapes
from ort_roundtrip.storage.tensors import byte_size, clear_data, is_external, make_inline
from ort_roundtrip.storage.walk import bodies, held_tensors

# No shape is computed from a larger tensor, so inference need not see its values.
_LARGEST_SHAPE_INPUT = 1024
_MOST_ROUNDS = 4
_FIRST_OPTIONAL = {"Slice": 3, "Split": 1, "SplitToSequence": 1, "Squeeze": 1}


def fix_and_propagate(
    model: onnx.ModelProto, folder: Path, shapes: Shapes, dims: Mapping[str, int] | None = None
) -> None:
    """Fix the inputs, then note each size that follows. `folder` holds the data files."""
    before = _skeleton(model, folder)
    # A name may promise what the graph does not keep. One branch of a merged decoder declares
    # `batch` for an empty constant. Then only the operators can tell what follows from the inputs.
    for inputs_only in (False, True):
        after = _copy(before)
        fix_shapes(after, shapes, dims, inputs_only)
        if not inputs_only and _misdeclares_a_constant(after):
            continue
        after = _inferred(after)
        if not (complaint := _contradiction(before, after)):
            fix_shapes(model, shapes, dims, inputs_only)
            _adopt(model.graph, after.graph)
            return
    raise InputError(
        f"These shapes contradict the model: {complaint.rstrip('.')}. "
        "Choose other sizes with --dim or --shape."
    )


def _contradiction(before: onnx.ModelProto, after: onnx.ModelProto) -> str:
    # Strict inference rejects some models that run, so only a new complaint counts.
    if complaints := _complaints(after):
        old = {line.partition("): ")[0] for line in _complaints(before)}
        complaints = [] if complaints[0].partition("): ")[0] in old else complaints
    return next(chain(complaints, _impossible_reshapes(after.graph)), "")


def _misdeclares_a_constant(model: onnx.ModelProto) -> bool:
    """Strict inference sees this too, but falls silent after an operator that it does not know."""
    for body in bodies(model):
        shapes = {tensor.name: tensor.dims for tensor in getattr(body, "initializer", ())}
        for node in (node for node in body.node if node.op_type in ("Constant", "Identity")):
            known = [a.t.dims for a in node.attribute if a.HasField("t")]
            known += [shapes[name] for name in node.input if name in shapes]
            shapes.update(zip(node.output, known, strict=False))
        defaults = {value.name for value in model.graph.input}
        for value in (value for value in declared_in(body) if value.name not in defaults):
            pairs = zip(shapes.get(value.name, ()), dims_of(value), strict=False)
            if any(not is_free(dim) and dim.dim_value != size for size, dim in pairs):
                return True
    return False


def _copy(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def _skeleton(model: onnx.ModelProto, folder: Path) -> onnx.ModelProto:
    """A copy without the weights. It has the values of the tensors that can decide a shape."""
    skeleton = _copy(model)
    for _, tensor, *_ in held_tensors(skeleton):
        if byte_size(tensor) <= _LARGEST_SHAPE_INPUT:
            make_inline(tensor, folder)
        elif not is_external(tensor) and tensor.data_type != TensorProto.STRING:
            clear_data(tensor)
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="unread")
    graph, fed = skeleton.graph, {value.name for value in fed_inputs(model)}
    defaults = {value.name for value in graph.input} - fed if model.ir_version >= 4 else set()
    for index in reversed(range(len(graph.initializer))):
        # A caller may feed other values in place of a default.
        if graph.initializer[index].name in defaults:
            del graph.initializer[index]
    for sparse in graph.sparse_initializer:
        if sparse.values.name not in defaults:
            name, kind = sparse.values.name, sparse.values.data_type
            graph.input.append(helper.make_tensor_value_info(name, kind, sparse.dims))
    graph.ClearField("sparse_initializer")
    # protobuf frees what was cleared only with the whole message.
    return _copy(skeleton)


def _has_subgraph(node: onnx.NodeProto) -> bool:
    return any(a.type in (AttributeProto.GRAPH, AttributeProto.GRAPHS) for a in node.attribute)


def _inferred(skeleton: onnx.ModelProto) -> onnx.ModelProto:
    """onnx knows control flow, and onnx-shape-inference knows ORT's own operators."""
    for _ in range(_MOST_ROUNDS):
        with contextlib.suppress(Exception):  # It rejects odd graphs in many ways.
            skeleton = onnx.shape_inference.infer_shapes(skeleton)
        has_news = False
        for infer in (computed_shapes, _symbolic):
            if any(unresolved(skeleton.graph)):
                has_news |= _adopt(skeleton.graph, infer(skeleton))
        if not has_news or not any(unresolved(skeleton.graph)):
            break
    return skeleton


def unresolved(graph: onnx.GraphProto) -> Iterator[tuple[str, onnx.NodeProto]]:
    """Each value with no known fixed shape, and its node. The first is where inference stops."""
    known = {"", *(value.name for value in _described(graph) if is_static(value))}
    return ((name, node) for node in graph.node for name in node.output if name not in known)


def _hide_what_it_misjudges(model: onnx.ModelProto) -> None:
    """It takes a Loop's state to keep its first shape, and some computed operands as left out."""
    for body in (model.graph, *model.functions):
        literals = {""} | {tensor.name for tensor in getattr(body, "initializer", ())}
        for node in body.node:
            if node.op_type == "Constant":
                literals.update(node.output)
            optional = node.input[_FIRST_OPTIONAL.get(node.op_type, len(node.input)) :]
            if _has_subgraph(node) or not literals.issuperset(optional):
                node.ClearField("attribute")
                node.op_type = "Opaque"


def _symbolic(skeleton: onnx.ModelProto) -> onnx.GraphProto:
    import onnx_ir  # Slow to import, and not always needed.
    from onnx_shape_inference import infer_symbolic_shapes  # type: ignore[import-untyped]

    flat, found = _copy(skeleton), onnx.GraphProto()
    _hide_what_it_misjudges(flat)
    for library in ("onnx_ir", "onnx_shape_inference"):
        logging.getLogger(library).setLevel(logging.ERROR)
    # What it found before an operator that it cannot handle still holds.
    with contextlib.suppress(Exception):
        model = onnx_ir.serde.deserialize_model(flat)
        try:
            infer_symbolic_shapes(model, warn_on_missing=False, adopt_declared_symbols=False)
        finally:
            for value in (value for node in model.graph for value in node.outputs):
                if value.name and value.type and value.shape is not None:
                    onnx_ir.serde.serialize_value_into(found.value_info.add(), value)
    return found


def _complaints(skeleton: onnx.ModelProto) -> list[str]:
    try:
        onnx.shape_inference.infer_shapes(skeleton, strict_mode=True)
    except Exception as error:
        return str(error).rpartition("Inference error(s): ")[2].strip().splitlines()
    return []


def _impossible_reshapes(graph: onnx.GraphProto) -> Iterator[str]:
    """A size that tracing baked into a Reshape, which inference takes on trust."""
    values = (value for value in chain(graph.input, _described(graph)) if is_static(value))
    shapes = {value.name: [dim.dim_value for dim in dims_of(value)] for value in values}
    for node in graph.node:
        if node.op_type == "Reshape" and node.input and node.output:
            old, new = shapes.get(node.input[0]), shapes.get(node.output[0])
            if old is not None and new is not None and math.prod(old) != math.prod(new):
                yield f"the Reshape that gives {node.output[0]!r} cannot make {new} of {old}"


def _described(graph: onnx.GraphProto) -> Iterator[onnx.ValueInfoProto]:
    yield from graph.value_info
    yield from graph.output


def _adopt(graph: onnx.GraphProto, inferred: onnx.GraphProto) -> bool:
    """Fill in sizes, and change none that `graph` has. Return whether any was new."""
    found = {value.name: value for value in _described(inferred) if has_rank(value)}
    declared = list(_described(graph))
    has_news = False
    for value in declared:
        if (known := found.get(value.name)) is None or not value.type.HasField("tensor_type"):
            continue
        if not has_rank(value) and is_static(known):
            value.type.tensor_type.shape.CopyFrom(known.type.tensor_type.shape)
            has_news = True
        elif len(dims_of(value)) == len(dims_of(known)):
            for dim, size in zip(dims_of(value), dims_of(known), strict=True):
                if is_free(dim) and not is_free(size):
                    dim.dim_value, has_news = size.dim_value, True
    names = {value.name for value in declared}
    for name in (name for node in graph.node for name in node.output if name not in names):
        if (known := found.get(name)) and is_static(known) and known.type.tensor_type.elem_type:
            graph.value_info.add(name=name, type=known.type)
            has_news = True
    return has_news
