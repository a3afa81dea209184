"""Write a sketch as a pattern's text, and have ONNX check it."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from ort_roundtrip.generate.sketch import (
    OPEN_DIMENSION,
    Info,
    Leaf,
    Node,
    Sketch,
    Verbatim,
    can_be_fed,
    is_float,
    type_name,
)

Infos = Mapping[str, Info]

_MOST_LITERALS = 64
# With every contrib operator of the patterns, these give a result of their first tensor's rank.
_RANK_KEPT = ("Slice", "Pad", "Resize", "Tile", "Upsample")
# Local functions came with IR version 8.
_OLDEST_IR = 8


def checked(sketch: Sketch) -> Infos | None:
    """The type and shape of each value, if the sketch passes ONNX's strict checks.

    The free dimensions have their sizes meanwhile, so that more is checked.
    """
    hints: dict[str, Info] = {}
    while (infos := _inferred(sketch, hints)) is not None:
        more = {name: info for name, info in _hints(sketch, infos) if name not in hints}
        if not more:
            # ONNX wants a type and a rank for each output.
            made = (
                Info() if name in sketch.sources else infos.get(name) for name in sketch.outputs
            )
            return infos if all(i and i.type and i.shape is not None for i in made) else None
        hints |= more
    return None


def _inferred(sketch: Sketch, hints: Infos) -> Infos | None:
    sources = sketch.sources.items()
    inputs = [_typed(name, s.type, s.shape) for name, s in sources if not _is_literal(s)]
    known = [_literal(name, source) for name, source in sources if _is_literal(source)]
    known += [ranked(name, info) for name, info in hints.items()]
    try:
        model = onnx.parser.parse_model(_assembled(sketch, {}, inputs, [], known))
        onnx.checker.check_model(model)
        model = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError):
        return None
    infos = {name: Info() for node in sketch.nodes for name in node.outputs}
    infos |= {name: Info(source.type, source.shape) for name, source in sources}
    for value in model.graph.value_info:
        kind = value.type.tensor_type
        shape = tuple(d.dim_value if d.HasField("dim_value") else None for d in kind.shape.dim)
        if any(size and size < 0 for size in shape):
            return None
        infos[value.name] = Info(kind.elem_type, shape if kind.HasField("shape") else None)
    return infos


def _hints(sketch: Sketch, infos: Infos) -> Iterator[tuple[str, Info]]:
    """The type and the rank of results that ONNX's inference gives up on."""
    for node in (node for node in sketch.nodes if infos[node.outputs[0]].shape is None):
        operands = [infos.get(name, Info()) for name in (*node.inputs, "", "")]
        data = next((each for each in operands if each.shape != ()), Info())
        if node.op == "Reshape" and operands[0].type and any(operands[1].shape or ()):
            (rank, *_) = filter(None, operands[1].shape or ())
            yield node.outputs[0], Info(operands[0].type, (None,) * rank)
        elif (node.op != node.kind or node.op in _RANK_KEPT) and data.shape is not None:
            codes = {
                "QuantizeLinear": operands[2].type or TensorProto.UINT8,
                "DequantizeLinear": operands[1].type,
                "MatMulIntegerToFloat": operands[2].type,
            }
            yield node.outputs[0], Info(codes.get(node.kind, data.type), data.shape)


def text_of(sketch: Sketch, infos: Infos) -> str:
    inputs, constants, ranges = [], [], {}
    sizes: dict[str, int] = {}
    for name, source in sketch.sources.items():
        named = [
            (free, size) for free, size in zip(source.free, source.shape, strict=False) if free
        ]
        sizes |= dict(pair for pair in named if pair != OPEN_DIMENSION)
        dims = [a or b for a, b in zip(source.free or source.shape, source.shape, strict=True)]
        if source.role != "constant":
            inputs.append(_typed(name, source.type, dims))
        span = source.span
        if _is_literal(source):
            constants.append(_literal(name, source))
        elif source.role == "constant":
            constants.append(_typed(name, source.type, dims))
            span = (min(source.values), max(source.values)) if source.values else span
        if span:
            ranges[name] = "..".join(dict.fromkeys(f"{end:.10g}" for end in span))
    said = {
        key: " ".join(f"{name}={value}" for name, value in pairs.items())
        for key, pairs in (("sizes", sizes), ("ranges", ranges))
        if pairs
    }
    outputs = [ranked(name, infos[name]) for name in sketch.outputs]
    return _assembled(sketch, said, inputs, outputs, constants)


def _assembled(
    sketch: Sketch,
    said: Mapping[str, str],
    inputs: list[str],
    outputs: list[str],
    constants: list[str],
) -> str:
    versions = {"": sketch.opset, **sketch.domains}
    imports = ", ".join(f'"{domain}": {version}' for domain, version in versions.items())
    header = f"ir_version: {_ir_version(sketch.opset)}, opset_import: [{imports}]"
    if said:
        pairs = ", ".join(f'"{key}": "{value}"' for key, value in said.items())
        header += f", metadata_props: [{pairs}]"
    lines = [
        f"<{header}>",
        f"mutant ({', '.join(inputs)}) => ({', '.join(outputs)})",
        f"<{', '.join(constants)}>" if constants else "",
        "{",
        *map(_node_text, sketch.nodes),
        "}",
        sketch.functions,
    ]
    return "\n".join(filter(None, lines))


@cache
def _ir_version(opset: int) -> int:
    return max(_OLDEST_IR, helper.find_min_ir_version_for([helper.make_opsetid("", opset)]))


def ranked(name: str, info: Info) -> str:
    """Declare a value with its rank alone, which holds at any size."""
    return _typed(name, info.type, ["?"] * len(info.shape or ())) if info.type else name


def _typed(name: str, code: int, dims: Iterable[object]) -> str:
    shape = f"[{', '.join(map(str, dims))}]".replace("[]", "")
    return f"{type_name(code)}{shape} {name}"


def _is_literal(source: Leaf) -> bool:
    """The syntax spells narrow types by their bits, so a range reads better where it will do."""
    if not source.values or source.role == "overridable":
        return bool(source.values)
    is_uniform = len(set(source.values)) == 1
    if source.type == TensorProto.FLOAT16:
        return not is_uniform
    return can_be_fed(source.type) and not (is_uniform and prod(source.shape) > _MOST_LITERALS)


def _literal(name: str, source: Leaf) -> str:
    values = (source.values * prod(source.shape))[: prod(source.shape)]
    if source.type == TensorProto.FLOAT16:
        with np.errstate(over="ignore"):
            words = map(str, np.array(values, np.float16).view(np.uint16))
    elif source.type == TensorProto.STRING:
        words = map(_spelled, values)
    elif is_float(source.type):
        words = map(_spelled, map(float, values))
    else:
        words = map(str, map(int, values))
    return f"{_typed(name, source.type, source.shape)} = {{{', '.join(words)}}}"


def _node_text(node: Node) -> str:
    attributes = ", ".join(
        value if isinstance(value, Verbatim) else f"{name} = {_spelled(value)}"
        for name, value in node.attributes.items()
    )
    inputs, outputs = (", ".join(n or '""' for n in names) for names in (node.inputs, node.outputs))
    return f"  {outputs} = {node.op}{attributes and f' <{attributes}> '}({inputs})"


def _spelled(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_spelled, value))}]"
    if isinstance(value, str):
        return '"{}"'.format(value.replace("\\", "\\\\").replace('"', '\\"'))
    return str(np.float32(value)) if isinstance(value, float) else str(value)


def text_with_open_outputs(sketch: Sketch) -> str:
    """Leave the outputs' types to ORT, which also knows those of its own operators."""
    return text_of(sketch, dict.fromkeys(sketch.outputs, Info()))
