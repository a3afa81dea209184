"""Find the tensors whose values shape inference reads, which ORT cannot load if external."""

import math
from collections.abc import Iterable, Iterator

import onnx
from onnx import TensorProto

from ort_roundtrip.storage.walk import bodies, held_tensors

_POSITIONS = {
    "AffineGrid": (1,),
    "BlackmanWindow": (0,),
    "CenterCropPad": (1,),
    "Col2Im": (1, 2),
    "ConstantOfShape": (0,),
    "DFT": (1, 2),
    "Expand": (1,),
    "HammingWindow": (0,),
    "HannWindow": (0,),
    "MaxUnpool": (2,),
    "MelWeightMatrix": (0, 1),
    "OneHot": (1,),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Resize": (1, 2, 3),
    "STFT": (1, 3),
    "Slice": (1, 2, 3, 4),
    "Split": (1,),
    "SplitToSequence": (1,),
    "Squeeze": (1,),
    "Tile": (1,),
    "TopK": (1,),
    "Unsqueeze": (1,),
    "Upsample": (1,),
    # ORT's own operators. Its Range reads the same inputs as ONNX's; its Pad puts up with any.
    "ConvTransposeWithDynamicPads": (2,),
    "ExpandDims": (1,),
    "GroupQueryAttention": (6,),
    "SparseAttention": (7,),
}
# Only some versions of the operator read these.
_SELDOM_READ = {("MaxUnpool", 2), ("Resize", 1)}
# ORT's operators change with each release. What their inference reads is a few integers, such as
# the beams of a BeamSearch, so any such operand counts.
_MOST_INTEGERS = 16
_ONNX_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
_CONTRIB = "com.microsoft"


def shape_inputs(model: onnx.ModelProto) -> set[str]:
    """Return the names of the tensors that may be read. A name in two graphs counts for both."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    names: set[str] = set()
    foreign: set[str] = set()
    # Pairs of (name, the name under which its value arrives).
    aliases: list[tuple[str, str]] = []
    for node in (node for body in bodies(model) for node in body.node):
        if function := functions.get((node.domain, node.op_type, node.overload)):
            aliases += zip(node.input, function.input, strict=False)
            aliases += zip(function.output, node.output, strict=False)
        elif node.op_type == "Identity":
            aliases += zip(node.input, node.output, strict=False)
        else:
            names.update(node.input[position] for position in _positions(node))
            if node.domain not in _ONNX_DOMAINS:
                foreign.update(node.input)
    names = _with_sources(names, aliases)
    if foreign := _with_sources(foreign, aliases):
        names |= foreign & {h.name for h in held_tensors(model) if _is_few_integers(h.tensor)}
    return names - {""}


def read_on_loading(model: onnx.ModelProto) -> set[str]:
    """Return the shape inputs that ORT is sure to read: those of nodes with only constant ones."""
    functions = {(function.domain, function.name) for function in model.functions}
    replaceable = {value.name for value in model.graph.input if model.ir_version >= 4}
    constants = {held.name for held in held_tensors(model)} - replaceable
    names: set[str] = set()
    for node in (node for body in bodies(model) for node in body.node):
        operator = node.op_type
        is_known = node.domain in _ONNX_DOMAINS or (node.domain == _CONTRIB and operator != "Pad")
        read = {node.input[i] for i in _positions(node) if (operator, i) not in _SELDOM_READ} - {""}
        if is_known and read <= constants and (node.domain, operator) not in functions:
            names |= read
    return names


def _positions(node: onnx.NodeProto) -> Iterator[int]:
    positions = (1,) if node.op_type.startswith("Reduce") else _POSITIONS.get(node.op_type, ())
    return (position for position in positions if position < len(node.input))


def _is_few_integers(tensor: TensorProto) -> bool:
    is_integer = tensor.data_type in (TensorProto.INT32, TensorProto.INT64)
    return is_integer and math.prod(tensor.dims) <= _MOST_INTEGERS


def _with_sources(names: set[str], aliases: Iterable[tuple[str, str]]) -> set[str]:
    sources: dict[str, list[str]] = {}
    for source, alias in aliases:
        sources.setdefault(alias, []).append(source)
    found, pending = set(names), list(names)
    while pending:
        fresh = set(sources.get(pending.pop(), ())) - found
        found |= fresh
        pending += fresh
    return found
