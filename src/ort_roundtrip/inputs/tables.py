"""Derive the inputs of a pipeline on a table or on text, from what its nodes have learnt.

Each column of an input is followed to the categories, vocabularies, scalers and splits that it
meets. Values that miss those would run the model and test almost none of it.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import onnx

from ort_roundtrip.inputs.trees import Split, attributes_of, splits_of
from ort_roundtrip.inputs.uses import Uses
from ort_roundtrip.shapes.dimensions import dims_of, fed_inputs
from ort_roundtrip.values.arrays import Array

# These leave each column in its place, with the values that it had or with its words.
_KEEP_COLUMNS = {
    "Cast", "Flatten", "Identity", "Imputer", "Reshape", "Squeeze", "StringNormalizer",
    "StringSplit", "Tokenizer", "Unsqueeze",
}  # fmt: skip
# The attributes that list what a node knows, but for the vocabulary of a custom tokenizer.
_KNOWN = re.compile(r"(cats|keys|pool)_(strings|int64s|floats|tensor)")
_WORDS_OF_A_TEXT = 8
# How far a value stays from a threshold, as a share of the range of its column's thresholds.
_CLEARANCE = 1e-3


@dataclass
class _Column:
    known: list[Any] = field(default_factory=list)
    is_text: bool = False
    mean: float = 0.0
    deviation: float = 1.0
    thresholds: list[float] = field(default_factory=list)


class _Source(NamedTuple):
    """A column of a value, which is a column of an input times `scale`, plus `shift`."""

    name: str
    column: int
    scale: float = 1.0
    shift: float = 0.0

    def times(self, scale: float, shift: float) -> "_Source":
        return self._replace(scale=self.scale * scale, shift=self.shift * scale + shift)

    def giving(self, value: float) -> float:
        return (value - self.shift) / (self.scale or 1)


_Sources = Sequence[_Source | None]


def is_pipeline(model: onnx.ModelProto) -> bool:
    """Return whether the model has the nodes of classical machine learning, on rows of a table."""
    nodes = model.graph.node
    has_them = any(n.domain == "ai.onnx.ml" or n.op_type == "TfIdfVectorizer" for n in nodes)
    is_flat = all(len(dims_of(value)) <= 2 for value in fed_inputs(model))
    # In float64, skl2onnx writes a scaler and a linear model with plain arithmetic.
    return (has_them or model.producer_name == "skl2onnx") and is_flat


def fit_to_pipeline(
    model: onnx.ModelProto, uses: Uses, drawn: Mapping[str, Array], rng: np.random.Generator
) -> None:
    """Replace the `drawn` values, in place, wherever the graph tells of better ones."""
    takes_numbers = is_pipeline(model)
    tables = {
        name: array.reshape(-1, array.shape[-1] if array.ndim > 1 or "[values]" in name else 1)
        for name, array in drawn.items()
        if array.size and (takes_numbers or array.dtype == object) and not uses.table_rows(name)
    }
    trace = _Trace(model, uses, tables)
    for (name, at), column in trace.columns.items():
        values = tables[name][:, at]
        # Numbers that are cast to text, or the reverse, may not convert.
        with suppress(ValueError, TypeError, OverflowError):
            values[:] = _draw(column, len(values), rng)
    for splits, sources in trace.ensembles:
        _steer(splits, sources, trace.columns, tables, rng)


class _Trace:
    """A trace follows the inputs' columns through the main graph, and notes what each meets."""

    def __init__(self, model: onnx.ModelProto, uses: Uses, tables: Mapping[str, Array]) -> None:
        self.columns: dict[tuple[str, int], _Column] = defaultdict(_Column)
        self.ensembles: list[tuple[list[Split], _Sources]] = []
        self._uses, self._tables = uses, tables
        self._sources: dict[str, _Sources] = {
            name.removesuffix("[values]"): [_Source(name, at) for at in range(table.shape[1])]
            for name, table in tables.items()
        }
        for node in model.graph.node:
            if any(name in self._sources for name in node.input):
                # A node that is laid out otherwise than a converter's teaches nothing.
                with suppress(LookupError, TypeError, ValueError):
                    given = attributes_of(node)
                    self._learn(node, given)
                    self._sources[node.output[0]] = self._through(node, given)
        for source in (each for row in self._sources.values() for each in row):
            if source and (source.scale, source.shift) != (1, 0):
                column = self.columns[source[:2]]
                column.mean, column.deviation = source.giving(0), 1 / abs(source.scale or 1)

    def _through(self, node: onnx.NodeProto, given: dict[str, Any]) -> _Sources:
        kind, is_across = node.op_type, given.get("axis") in (1, -1)
        if kind == "Concat" and is_across:
            return [source for name in node.input for source in self._sources[name]]
        first, operands = self._sources[node.input[0]], [*map(self._uses.values, node.input[1:])]
        if kind in _KEEP_COLUMNS or kind == "DictVectorizer":
            return first
        if kind == "ArrayFeatureExtractor" or (kind == "Gather" and is_across):
            return [first[at] for at in operands[0]]
        if kind == "Slice" and operands[2] in ([1], [-1]):
            return first[operands[0][0] : operands[1][0]]
        if kind == "OneHotEncoder":
            return [None] * len(first) * len(given.get("cats_strings") or given["cats_int64s"])
        if kind == "TfIdfVectorizer":
            return [None] * (max(given["ngram_indexes"]) + 1)
        if kind == "Scaler":
            scales = np.array(given["scale"])
            return _mapped(first, scales, -scales * given["offset"])
        if kind in ("Add", "Sub", "Mul", "Div") and (by := np.array(operands[0])).size:
            inverse = 1 / np.where(by, by, 1)
            forms = {"Add": (1, by), "Sub": (1, -by), "Mul": (by, 0), "Div": (inverse, 0)}
            return _mapped(first, *forms[kind])
        return [None] * (self._uses.width(node.output[0]) or len(first))

    def _learn(self, node: onnx.NodeProto, given: dict[str, Any]) -> None:
        sources = self._sources.get(node.input[0], [])
        if splits := splits_of(node):
            self.ensembles.append((splits, sources))
        for split in splits:
            if split.feature < len(sources) and (source := sources[split.feature]):
                self.columns[source[:2]].thresholds.append(source.giving(split.threshold))
        words = [w for key in given if "vocab" in key for w in _words(given[key])]
        lists = [each for key, each in given.items() if _KNOWN.fullmatch(key)]
        for source in filter(None, sources):
            if words or node.op_type in ("Tokenizer", "StringSplit"):
                self.columns[source[:2]].is_text = True
            # A CategoryMapper has a list of each type, and maps the one to the other.
            for known in filter(None, [words, *lists]):
                column = self.columns[source[:2]]
                is_text = self._tables[source.name].dtype == object
                if not column.known and isinstance(known[0], str | bytes) == is_text:
                    column.known = known


def _mapped(sources: _Sources, scales: Any, shifts: Any) -> _Sources:
    each = (np.broadcast_to(part, len(sources)) for part in (scales, shifts))
    return [s and s.times(scale, shift) for s, scale, shift in zip(sources, *each, strict=True)]


def _words(vocabulary: object) -> list[str]:
    """Return the words in a custom tokenizer's vocabulary, which may be lines or JSON."""
    text = vocabulary.decode(errors="replace") if isinstance(vocabulary, bytes) else ""
    return re.findall(r"[^\W\d]+", text)


def _draw(column: _Column, count: int, rng: np.random.Generator) -> Any:
    known = [each.decode() if isinstance(each, bytes) else each for each in column.known]
    if known and column.is_text:
        # Neighbours in a vocabulary of n-grams make its n-grams.
        runs = rng.integers(len(known), size=(count, _WORDS_OF_A_TEXT // 4, 1)) + np.arange(4)
        return [" ".join(known[at % len(known)] for at in run.flat) for run in runs]
    if known:
        return [known[at] for at in np.resize(rng.permutation(len(known)), count)]
    if column.thresholds:
        offsets = rng.choice([-1, 1], count) * _clearance(column)
        return rng.choice(column.thresholds, count) + offsets
    return rng.normal(column.mean, column.deviation, count)


def _steer(
    splits: list[Split],
    sources: _Sources,
    columns: Mapping[tuple[str, int], _Column],
    tables: Mapping[str, Array],
    rng: np.random.Generator,
) -> None:
    """Lead pairs of rows to one split each, and put them just either side of its threshold."""
    clearances = {key: _clearance(column) for key, column in columns.items() if column.thresholds}
    count = min(len(table) for table in tables.values())
    for row, target in enumerate(rng.permutation(len(splits)).repeat(2)[:count].tolist()):
        path: list[tuple[int, bool]] = [(target, bool(row % 2))]
        while parent := splits[path[0][0]].parent:
            path.insert(0, parent)
        for at, side in path:
            split = splits[at]
            source = sources[split.feature] if split.feature < len(sources) else None
            if source and not columns[source[:2]].known:
                cell = tables[source.name][row, source.column : source.column + 1]
                step = clearances[source[:2]] if cell.dtype.kind == "f" else 1
                near = source.giving(split.threshold) + np.array([-step, step, 0])
                tries = np.concatenate([cell[: at != target], near.astype(cell.dtype)])
                fitting = split.test(tries * source.scale + source.shift, split.threshold) == side
                cell[:] = tries[fitting.argmax()]


def _clearance(column: _Column) -> float:
    """Return a step that rounding cannot undo, and that a moved threshold is likely to pass."""
    largest = max(map(abs, column.thresholds))
    return _CLEARANCE * max(float(np.ptp(column.thresholds)), largest / 100, 1e-6)
