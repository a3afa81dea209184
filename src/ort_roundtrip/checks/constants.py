"""Compare the constants and attributes of two model files, which inputs may never reach.

A right rewrite may change a constant and make up for it in a neighbour, as when it folds a
BatchNormalization into a Conv. So two nodes are compared only if their neighbours are alike.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from ort_roundtrip.checks.compare import differences
from ort_roundtrip.engine.stage import Stage
from ort_roundtrip.storage.surgery import dense_tensor
from ort_roundtrip.storage.tensors import make_inline
from ort_roundtrip.storage.walk import Body
from ort_roundtrip.values.arrays import Array

# An operator can be told the same thing in several ways by these, and any input shows their effect.
_SPELLINGS = re.compile(
    "ax[ei]s|perm|pads|auto_pad|kernel_shape|strides|dilations|trans[AB]|allowzero|num_outputs"
    "|split|start|end|stash_type|saturate|training_mode|consumed_inputs"
)
# No rewrite puts one of these in another's place and leaves its operands as they are.
_PLAIN = re.compile(
    "Add|Sub|Mul|Div|Pow|Mod|Max|Min|And|Or|Xor|Equal|(Less|Greater)(OrEqual)?|(Leaky|P)?Relu"
    "|Abs|Neg|Elu|Selu|Sigmoid|Tanh|Floor|Ceil|Round|Arg(Max|Min)|Reduce(Max|Min|Sum|Mean)"
)
_LONGEST_SHAPE = 8


class ChangedConstant(NamedTuple):
    node: str
    operator: str
    how: str

    def __str__(self) -> str:
        return f"{self.operator} {self.node!r}: {self.how}"


class _File:
    """A model's nodes and constants by name, in one body and in those around it."""

    def __init__(self, body: Body, folder: Path, outer: "_File | None" = None) -> None:
        self.body, self._folder = body, folder
        self.makers = {name: n for n in body.node if n.op_type != "Constant" for name in n.output}
        self.readers: dict[str, list[str]] = defaultdict(list)
        self.constants: dict[str, Any] = dict(outer.constants) if outer else {}
        for node in body.node:
            for name in node.input:
                self.readers[name].append(node.op_type)
            if node.op_type == "Constant" and not node.attribute[0].ref_attr_name:
                self.constants[node.output[0]] = helper.get_attribute_value(node.attribute[0])
        self.constants |= {tensor.name: tensor for tensor in getattr(body, "initializer", ())}
        self.constants |= {t.values.name: t for t in getattr(body, "sparse_initializer", ())}

    def inside(self, body: Body) -> "_File":
        return _File(body, self._folder, self)

    def surroundings(self, node: NodeProto) -> tuple[object, ...]:
        before = [
            self.makers[n].op_type if n in self.makers else n in self.constants for n in node.input
        ]
        return before, [sorted(self.readers[name]) for name in node.output]

    def array(self, value: Any) -> Array:
        if isinstance(value, onnx.SparseTensorProto):
            value = dense_tensor(value, self._folder)
        if not isinstance(value, TensorProto):
            array = np.asarray(value)
            return array.astype(np.float32) if array.dtype.kind == "f" else array
        tensor = deepcopy(value)
        make_inline(tensor, self._folder)
        array = numpy_helper.to_array(tensor)
        return array if array.dtype.isbuiltin == 1 else array.astype(np.float32)


def changed_constants(first: Stage, second: Stage) -> Iterator[ChangedConstant]:
    ours, theirs = _File(first.model.graph, first.folder), _File(second.model.graph, second.folder)
    yield from _between(ours, theirs)
    functions = {(each.domain, each.name): each for each in second.model.functions}
    for function in first.model.functions:
        if other := functions.get((function.domain, function.name)):
            yield from _between(_File(function, first.folder), _File(other, second.folder))


def _between(ours: _File, theirs: _File) -> Iterator[ChangedConstant]:
    for mine, its in _paired_nodes(ours, theirs):
        if ours.surroundings(mine) != theirs.surroundings(its):
            continue
        name, changes = (
            mine.name or mine.output[0],
            list(_changed_operands(mine, its, ours, theirs)),
        )
        if mine.op_type != its.op_type:
            if not changes and _PLAIN.fullmatch(mine.op_type) and _PLAIN.fullmatch(its.op_type):
                yield ChangedConstant(name, mine.op_type, f"it is a {its.op_type} in B")
            continue
        attributes, others = _attributes(mine), _attributes(its)
        if any(attributes.get(key) != others.get(key) for key in ("transA", "transB")):
            continue
        for key in (key for key in attributes if key in others and not _SPELLINGS.fullmatch(key)):
            if isinstance(attributes[key], onnx.GraphProto):
                yield from _between(ours.inside(attributes[key]), theirs.inside(others[key]))
            else:
                pair = ours.array(attributes[key]), theirs.array(others[key])
                changes += (f"its attribute {key} {how}" for how in _difference(*pair, True))
        yield from (ChangedConstant(name, mine.op_type, how) for how in changes)


def _paired_nodes(ours: _File, theirs: _File) -> list[tuple[NodeProto, NodeProto]]:
    """Pair nodes from the outputs backwards, and by the names that both files give a value."""
    ends = (
        [getattr(value, "name", value) for value in each.body.output] for each in (ours, theirs)
    )
    pending = [(name, name) for name in ours.makers if name in theirs.makers]
    names, other_names = ends
    pending += zip(names, names if {*names} == {*other_names} else other_names, strict=False)
    paired: dict[str, tuple[NodeProto, NodeProto]] = {}
    while pending:
        name, other = pending.pop()
        mine, its = ours.makers.get(name), theirs.makers.get(other)
        if mine is not None and its is not None and mine.output[0] not in paired:
            paired[mine.output[0]] = mine, its
            if mine.op_type == its.op_type:
                pairs = list(zip(mine.input, its.input, strict=False))
                # Operands that only changed places keep their names.
                pending += [] if {*mine.input} == {*its.input} else pairs
    return [paired[node.output[0]] for node in ours.body.node if node.output[0] in paired]


def _changed_operands(mine: NodeProto, its: NodeProto, ours: _File, theirs: _File) -> Iterator[str]:
    for name, other in zip(mine.input, its.input, strict=True):
        if name in ours.constants and other in theirs.constants:
            want, have = ours.array(ours.constants[name]), theirs.array(theirs.constants[other])
            # Fixing a model's shapes rewrites these, and a wrong one shows on any input.
            is_shape = want.dtype == np.int64 and want.size <= _LONGEST_SHAPE
            if not is_shape or _PLAIN.fullmatch(mine.op_type) or mine.op_type in ("Clip", "Where"):
                yield from (f"its constant {name!r} {how}" for how in _difference(want, have))


def _difference(want: Array, have: Array, counts_length: bool = False) -> Iterator[str]:
    """A constant of another shape or type is another way to store it, which the outputs judge."""
    if want.dtype.kind == have.dtype.kind == "S":
        want, have = (
            np.char.decode(each, errors="replace").astype(object) for each in (want, have)
        )
    if want.dtype == have.dtype and (want.shape == have.shape or counts_length):
        yield from (each.how for each in differences({"": want}, {"": have}))


def _attributes(node: NodeProto) -> dict[str, Any]:
    """Return the node's attributes, with the schema's default for each that it leaves out."""
    given = [each for each in node.attribute if not each.ref_attr_name]
    if onnx.defs.has(node.op_type, node.domain):
        declared = onnx.defs.get_schema(node.op_type, node.domain).attributes.values()
        given = [*(each.default_value for each in declared if each.default_value.type), *given]
    return {each.name: helper.get_attribute_value(each) for each in given}
