"""Find what a graph does with its inputs, as far as that limits their values and sizes."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import onnx
from onnx import numpy_helper

from ort_roundtrip.shapes.dimensions import declared_in, dims_of
from ort_roundtrip.storage.tensors import is_external
from ort_roundtrip.storage.walk import bodies, held_tensors

# These hand on the values of their first input in the same places, or nearly the same values.
_KEEP_LAYOUT = frozenset({"Cast", "CastLike", "DequantizeLinear", "Identity", "QuantizeLinear"})
_KEEP_VALUES = _KEEP_LAYOUT | {
    "Expand", "Flatten", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose",
    "Unsqueeze",
}  # fmt: skip
# Pictures are often normalized or padded on their way to the first layer.
_KEEP_AXES = _KEEP_LAYOUT | {"Add", "Div", "DynamicQuantizeLinear", "Mul", "Pad", "Sub"}
# By operator and the position of the indices: the position of the table.
_TABLES = {
    ("Gather", 1): 0,
    ("GatherBlockQuantized", 1): 0,
    ("GatherElements", 1): 0,
    ("EmbedLayerNormalization", 0): 2,
    ("EmbedLayerNormalization", 1): 4,
    ("EmbedLayerNormalization", 8): 3,
    ("RotaryEmbedding", 1): 2,
    ("RotaryEmbedding", 3): 1,
}
_CONVOLUTIONS = {"Conv": 1, "ConvInteger": 1, "FusedConv": 1, "QLinearConv": 3}
# By operator: the position of the past key, which the past value follows.
_ATTENTIONS = {
    "Attention": 4,
    "DecoderMaskedMultiHeadAttention": 5,
    "GroupQueryAttention": 3,
    "MultiHeadAttention": 6,
    "SparseAttention": 3,
}
_KEEP_WIDTH = re.compile("Add|Cast|Mul|RotaryEmbedding|.*LayerNormalization")
# A longer constant is no list of columns, and no mean of each.
_MOST_VALUES = 1 << 16
_NEED_POSITIVE = {("Div", 1), ("Log", 0), ("Pow", 0), ("Reciprocal", 0), ("Sqrt", 0)}


class Use(NamedTuple):
    node: onnx.NodeProto
    position: int

    def number(self, attribute: str, default: int = 0) -> int:
        return next((a.i for a in self.node.attribute if a.name == attribute), default)


class Uses:
    """Uses indexes the readers of each value. A name that two graphs share counts for both."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._readers: dict[str, list[Use]] = defaultdict(list)
        self._parameters = {(f.domain, f.name): list(f.input) for f in model.functions}
        self._makers = {name: n for body in bodies(model) for n in body.node for name in n.output}
        self._declared = {v.name: v for body in bodies(model) for v in declared_in(body)}
        held = (each for each in held_tensors(model) if each.place in ("initializer", "attribute"))
        self._constants = {each.name: each.tensor for each in held}
        self._shapes: dict[str, Sequence[int]] = {n: t.dims for n, t in self._constants.items()}
        self._shapes |= {t.values.name: t.dims for t in model.graph.sparse_initializer}
        for node in (node for body in bodies(model) for node in body.node):
            parameters = self._parameters.get((node.domain, node.op_type), ())
            copies = node.output[:1] if node.op_type in _KEEP_LAYOUT else parameters
            for name, copy in zip(node.input, copies, strict=False):
                if name in self._shapes:
                    self._shapes.setdefault(copy, self._shapes[name])
            for position, name in enumerate(node.input):
                self._readers[name].append(Use(node, position))

    def table_rows(self, name: str) -> int | None:
        """Return the length of the shortest table that this input indexes."""
        rows = []
        for use in self._reached(name, _KEEP_VALUES):
            if (table := _TABLES.get((use.node.op_type, use.position))) is not None:
                shape, axis = (
                    self._weight(use, table),
                    use.number("axis", use.number("gather_axis")),
                )
                if -len(shape) <= axis < len(shape):
                    rows.append(shape[axis])
        return min(filter(None, rows), default=None)

    def vocabulary(self, name: str) -> list[str | int]:
        """Return the keys of this map that a DictVectorizer knows."""
        readers = (use.node for use in self._readers.get(name, ()))
        lists = [a for n in readers if n.op_type == "DictVectorizer" for a in n.attribute]
        return [
            *(word.decode() for a in lists for word in a.strings),
            *(n for a in lists for n in a.ints),
        ]

    def values(self, name: str) -> list[Any]:
        """Return the values of a small constant, or none for any other value."""
        tensor = self._constants.get(name)
        if tensor is None or is_external(tensor) or math.prod(tensor.dims) > _MOST_VALUES:
            return []
        return list(numpy_helper.to_array(tensor).ravel().tolist())

    def cache_sizes(self, name: str) -> dict[int, int]:
        """Return the sizes that a fused attention needs of this KV cache, by axis from the end."""
        for use in self._reached(name, _KEEP_LAYOUT):
            node, heads = use.node, use.number("num_heads", use.number("q_num_heads"))
            if heads and use.position - _ATTENTIONS.get(node.op_type, -2) in (0, 1):
                shared = use.number("kv_num_heads", heads)
                is_packed = not any(node.input[1:2])
                size = self.width(node.input[0]) // (heads + 2 * shared * is_packed)
                result = self.columns(node.output[0]) or self.width(node.output[0])
                return {-3: shared, -1: result // heads or size}
        return {}

    def width(self, name: str) -> int:
        """Return the last size of a value, from its node or its declaration, or else 0."""
        seen = set()
        while name not in seen and (node := self._makers.get(name)):
            seen.add(name)
            use = Use(node, 0)
            if weight := self._weight(use, {"MatMul": 1, "Gather": 0}.get(node.op_type, 99)):
                return weight[-1]
            if node.op_type == "MatMulNBits":
                return use.number("N")
            if not self._declared_width(name) and _KEEP_WIDTH.fullmatch(node.op_type):
                name = node.input[0]
        return self._declared_width(name)

    def _declared_width(self, name: str) -> int:
        dims = dims_of(self._declared[name]) if name in self._declared else ()
        return max(dims[-1].dim_value, 0) if dims else 0

    def is_windowed(self, name: str) -> bool:
        uses = self._reached(name, _KEEP_VALUES | _KEEP_AXES | {"Concat"})
        return any(use.node.op_type == "STFT" for use in uses)

    def must_be_positive(self, name: str) -> bool:
        uses = self._reached(name, _KEEP_VALUES)
        return any((use.node.op_type, use.position) in _NEED_POSITIVE for use in uses)

    def channels(self, name: str) -> int | None:
        """Return the size that a convolution needs on axis 1 of this input."""
        for use in self._reached(name, _KEEP_AXES):
            position = _CONVOLUTIONS.get(use.node.op_type) if use.position == 0 else None
            if position and len(shape := self._weight(use, position)) > 2:
                return shape[1] * use.number("group", 1)
        return None

    def is_convolved(self, name: str) -> bool:
        uses = self._reached(name, _KEEP_VALUES | _KEEP_AXES)
        return any(use.node.op_type in _CONVOLUTIONS for use in uses)

    def columns(self, name: str) -> int | None:
        """Return the size that a matrix product needs on the last axis of this input."""
        for use in self._reached(name, _KEEP_AXES):
            if (use.node.op_type, use.position) == ("MatMulNBits", 0):
                return use.number("K")
            is_product = use.node.op_type in ("Gemm", "MatMul", "MatMulInteger")
            is_left = use.position == 0 and not use.number("transA")
            if is_product and is_left and len(shape := self._weight(use, 1)) == 2:
                return shape[bool(use.number("transB"))]
        return None

    def _weight(self, use: Use, position: int) -> Sequence[int]:
        inputs = use.node.input
        return self._shapes.get(inputs[position], ()) if position < len(inputs) else ()

    def _reached(self, name: str, through: Collection[str]) -> Iterator[Use]:
        seen, pending = {name}, [name]
        while pending:
            for use in self._readers.get(pending.pop(), ()):
                yield use
                node, position = use
                onward = self._parameters.get((node.domain, node.op_type), [])[position:][:1]
                is_chosen = node.op_type == "Where" and position > 0
                if (position == 0 and node.op_type in through) or is_chosen:
                    onward = list(node.output)
                pending += [each for each in onward if each not in seen]
                seen.update(onward)
