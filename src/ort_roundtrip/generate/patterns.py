"""The graphs in models/patterns: one for each form that ORT's optimizer looks for.

A pattern's text and a seed decide every byte of its model. Stored cases rely on that, so the way
that values are drawn here must never change.
"""

import zlib
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper
from packaging.specifiers import SpecifierSet

from ort_roundtrip.errors import InputError
from ort_roundtrip.generate.spread import spread
from ort_roundtrip.locations import suite_root
from ort_roundtrip.values.arrays import Array

Range = tuple[float, float]

# What earlier releases call a pass, in their log and in `disabled_optimizers`.
FORMER_NAMES = {
    "GeluFusionL1": "GeluFusion",
    "GeluFusionL2": "GeluFusion",
    "LayerNormFusionL1": "LayerNormFusion",
    "LayerNormFusionL2": "LayerNormFusion",
}

# Stored cases may have a "tolerance", which nothing reads.
_KEYS = ("passes", "rules", "releases", "shapes", "config", "sizes", "ranges")
_SIZES = {"batch": 2, "seq": 3}
_INPUT_RANGES: dict[int, Range] = {
    TensorProto.BOOL: (0, 1),
    TensorProto.INT4: (-8, 7),
    TensorProto.UINT4: (0, 15),
    TensorProto.INT8: (-128, 127),
    TensorProto.UINT8: (0, 255),
    TensorProto.INT16: (-32768, 32767),
    TensorProto.UINT16: (0, 65535),
    TensorProto.UINT32: (0, 8),
    TensorProto.UINT64: (0, 8),
}
# Without VNNI, ORT's uint8 x int8 kernels saturate on weights of over 7 bits, as its docs warn.
_WEIGHT_RANGES: dict[int, Range] = _INPUT_RANGES | {TensorProto.INT8: (-64, 63)}
# Floats are this many even steps apart, so that their sums and products are exact.
_STEPS = 64


@dataclass(frozen=True)
class Pattern:
    """A graph in ONNX's text syntax, and what its `metadata_props` say of it."""

    name: str
    text: str
    # ORT's names for the passes, and for the rules inside its rule-based passes, that it fires.
    passes: tuple[str, ...]
    rules: tuple[str, ...]
    # The releases in which it fires them, and whether it takes "static" or "declared" shapes to.
    releases: SpecifierSet
    shapes: str
    # The session config entries that it needs.
    config: Mapping[str, str]
    # The size of each named dimension of its inputs.
    sizes: Mapping[str, int]
    # The least and the greatest value of an input or a weight, where the default will not do.
    ranges: Mapping[str, Range]
    # How the tensors that have no range are filled. `Mutant.values` has the choices.
    values: str = "even"

    def skeleton(self) -> ModelProto:
        """The model as written: each weight is only a type and a shape in `graph.value_info`."""
        return onnx.parser.parse_model(self.text)

    def model(self, seed: int) -> ModelProto:
        model = self.skeleton()
        for weight in declared_weights(model):
            kind = weight.type.tensor_type
            values = self._drawn(weight, _WEIGHT_RANGES.get(kind.elem_type, (-2, 2)), seed)
            model.graph.initializer.append(numpy_helper.from_array(values, weight.name))
            model.graph.value_info.remove(weight)
        return model

    def inputs(self, seed: int) -> dict[str, Array]:
        feed = {}
        for value in self.skeleton().graph.input:
            code = value.type.tensor_type.elem_type
            feed[value.name] = self._drawn(value, _INPUT_RANGES.get(code, (-8, 8)), seed)
        return feed

    def _drawn(self, value: ValueInfoProto, usual: Range, seed: int) -> Array:
        name, code = value.name, value.type.tensor_type.elem_type
        array = drawn(name, code, self._shape(value), self.ranges.get(name, usual), seed)
        if self.values == "even" or name in self.ranges:
            return array
        return spread(
            array, self.values, np.random.default_rng([seed, zlib.crc32(name.encode()), 1])
        )

    def _shape(self, value: ValueInfoProto) -> list[int]:
        dims = value.type.tensor_type.shape.dim
        return [self.sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in dims]


def declared_weights(model: ModelProto) -> list[ValueInfoProto]:
    """The values that have a type and a shape, and that nothing in the graph gives."""
    graph = model.graph
    given = {name for node in graph.node for name in node.output}
    given |= {value.name for value in (*graph.input, *graph.initializer)}
    return [value for value in graph.value_info if value.name not in given]


def drawn(name: str, element_type: int, shape: Sequence[int], span: Range, seed: int) -> Array:
    """Values within the span. No other tensor of the model has a say in them."""
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    low, high = span
    dtype = helper.tensor_dtype_to_np_dtype(element_type)
    if "float" in dtype.name:
        shares = rng.integers(0, _STEPS + 1, shape) / _STEPS
        return np.asarray(low + (high - low) * shares).astype(dtype)
    whole = np.asarray(rng.integers(int(low), int(high) + 1, shape))
    return (whole.astype(str) if element_type == TensorProto.STRING else whole).astype(dtype)


def parse_pattern(name: str, text: str, path: Path | None = None) -> Pattern:
    try:
        return _parsed(name, text)
    except (onnx.parser.ParseError, ValueError) as error:
        # ONNX's parser gives its message as bytes.
        cause = error.args[0].decode(errors="replace") if type(error.args[0]) is bytes else error
        raise InputError(f"The pattern {path or name} is malformed: {cause}") from error


def _parsed(name: str, text: str) -> Pattern:
    model = onnx.parser.parse_model(text)
    said = {entry.key: entry.value for entry in model.metadata_props}
    if unknown := said.keys() - {*_KEYS, "tolerance"}:
        raise ValueError(f"{min(unknown)!r} is none of the keys {', '.join(_KEYS)}")
    words = {key: tuple(said.get(key, "").split()) for key in _KEYS}

    sizes = _SIZES | {dim: int(size) for dim, size in _pairs(words["sizes"]).items()}
    shapes = [value.type.tensor_type.shape for value in model.graph.input]
    named = sorted({dim.dim_param for shape in shapes for dim in shape.dim if dim.dim_param})
    if unsized := set(named) - sizes.keys():
        raise ValueError(f'"sizes" gives no size for the dimension {min(unsized)}')

    return Pattern(
        name,
        text,
        words["passes"],
        words["rules"],
        releases=SpecifierSet(said.get("releases", "")),
        shapes=said.get("shapes", ""),
        config=_pairs(words["config"]),
        sizes={dim: sizes[dim] for dim in named},
        ranges={value: _range(span) for value, span in _pairs(words["ranges"]).items()},
    )


def _pairs(words: Sequence[str]) -> dict[str, str]:
    for word in words:
        if "=" not in word:
            raise ValueError(f"{word!r} is not of the form NAME=VALUE")
    return dict(word.split("=", 1) for word in words)


def _range(span: str) -> Range:
    first, _, last = span.partition("..")
    low, high = float(first), float(last or first)
    if high < low:
        raise ValueError(f"the range {span} ends before it starts")
    return low, high


def read_pattern(path: Path) -> Pattern:
    return parse_pattern(path.stem, path.read_text(encoding="utf-8-sig"), path)


# The patterns that --ort-patterns has added. A case holds its whole graph, and never needs them.
OWN_PATTERNS: dict[str, Pattern] = {}


def patterns() -> Mapping[str, Pattern]:
    """Return the shipped patterns, and then the user's own."""
    return ChainMap(OWN_PATTERNS, shipped_patterns())


@cache
def shipped_patterns() -> dict[str, Pattern]:
    paths = sorted((suite_root() / "models" / "patterns").glob("*.onnxtxt"))
    return {path.stem: read_pattern(path) for path in paths}
