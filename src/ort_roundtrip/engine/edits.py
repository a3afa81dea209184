"""The edits that a case can make to its model before anything runs. Experiments ask for them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from ort_roundtrip.engine.routes import Routes
from ort_roundtrip.engine.source import Source
from ort_roundtrip.shapes.graph import cut
from ort_roundtrip.shapes.types import value_types, without_weights
from ort_roundtrip.storage import surgery
from ort_roundtrip.storage.tensors import byte_size, is_external
from ort_roundtrip.storage.walk import Held, bodies
from ort_roundtrip.storage.writer import set_apart

# Each is given the model, the folder of its data files, and the words after its name.
EDITS: Routes[Callable[[onnx.ModelProto, Path, list[str]], None]] = Routes("edit")

# Before this, every initializer had to be an input too.
_IR_WITH_CONSTANTS = 4


def edited(source: Source, edits: Sequence[str]) -> Source:
    if not (wanted := [edit for edit in edits if edit not in source.edits]):
        return source
    model = onnx.ModelProto()
    model.CopyFrom(source.model)
    for name, *words in map(str.split, wanted):
        EDITS[name](model, source.folder, words)
    gone = {value.name for value in source.model.graph.input} - {v.name for v in model.graph.input}
    outputs = {value.name for value in model.graph.output}
    return replace(
        source,
        model=model,
        feeds=lambda sizes: {n: a for n, a in source.feeds(sizes).items() if n not in gone},
        stored={name: value for name, value in source.stored.items() if name in outputs},
        path=None,
        edits=(*source.edits, *wanted),
    )


@EDITS.add("copy")
def _copy(model: onnx.ModelProto, folder: Path, words: list[str]) -> None:
    """Any edit leaves the model and its data in plain new files."""


@EDITS.add("inline")
def _inline(model: onnx.ModelProto, folder: Path, words: list[str]) -> None:
    """The tensors of under so many bytes, or those in attributes."""

    def stays(held: Held) -> bool:
        if words == ["attributes"]:
            return held.place != "attribute"
        return byte_size(held.tensor) >= int(words[0])

    set_apart(model, folder, lambda held: is_external(held.tensor) and stays(held))


@EDITS.add("dense")
def _dense(model: onnx.ModelProto, folder: Path, words: list[str]) -> None:
    for body in list(bodies(model)):
        surgery.make_dense(body, folder)


@EDITS.add("constant")
def _constant(model: onnx.ModelProto, folder: Path, words: list[str]) -> None:
    """No input can override an initializer."""
    weights = {tensor.name for tensor in model.graph.initializer}
    surgery.keep(model.graph.input, lambda value: value.name not in weights)
    model.ir_version = max(model.ir_version, _IR_WITH_CONSTANTS)


@EDITS.add("separate")
def _separate(model: onnx.ModelProto, folder: Path, words: list[str]) -> None:
    for body in list(bodies(model)):
        surgery.separate(body, words)


@EDITS.add("attribute")
def _attribute(model: onnx.ModelProto, folder: Path, words: list[str]) -> None:
    """`Resize.mode=linear` sets a string attribute, and `Resize.mode` leaves it at its default."""
    for word in words:
        target, _, value = word.partition("=")
        operator, _, name = target.partition(".")
        for node in (n for body in bodies(model) for n in body.node if n.op_type == operator):
            surgery.keep(node.attribute, lambda each: each.name != name)  # noqa: B023
            if value:
                node.attribute.append(onnx.helper.make_attribute(name, value))


@EDITS.add("cut")
def _cut(model: onnx.ModelProto, folder: Path, words: list[str]) -> None:
    """Cut what each word names: an operator, one with a type (`Max:float16`), or `function`."""
    types = value_types(without_weights(model)) if any(":" in word for word in words) else {}
    functions = {(function.domain, function.name) for function in model.functions}

    def is_suspect(node: onnx.NodeProto) -> bool:
        values = [name for name in (*node.input, *node.output) if name in types]
        # Inference leaves no types in a function, so there any type may be meant.
        is_typed = any(name in types for name in node.output)
        typed = [f"{node.op_type}:{types[name].dtype}" for name in values if is_typed]
        if (node.domain, node.op_type) in functions:
            return "function" in words
        return any(
            w in typed if typed and ":" in w else w.split(":")[0] == node.op_type for w in words
        )

    cut(model, is_suspect)
