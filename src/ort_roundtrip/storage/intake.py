"""Take in a user's model, which unlike our own can be wrong in any way."""

import os
import re
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import onnx
from onnx import TensorProto

from ort_roundtrip.errors import InputError
from ort_roundtrip.storage.audit import Problem, audit, leaves_folder
from ort_roundtrip.storage.reader import MOST_NESTING, TOO_DEEP, read_model
from ort_roundtrip.storage.shape_inputs import read_on_loading
from ort_roundtrip.storage.tensors import (
    byte_size,
    chunks,
    data_files,
    element_size,
    is_external,
    keys_of,
    read_file,
    sha1,
    span_of,
)
from ort_roundtrip.storage.walk import Body, Held, bodies, held_tensors

_KEYS_OF_SPAN = {"offset", "length"}
_NUMBER = "[0-9]+"
# The keys that ORT knows, and the values that it takes for each.
_VALUES = {"location": r".*(?<!/)(?<!/\.)", "offset": _NUMBER, "length": _NUMBER, "checksum": ".+"}
_REWRITE = "`ort-roundtrip rewrite` mends that"


def read_sound_model(path: Path) -> tuple[onnx.ModelProto, list[Problem]]:
    """Return the model and the first of each kind of flaw in it, or refuse a damaged one."""
    model, problems = examine(path)
    if wrong := [problem.message for problem in problems if problem.is_damage]:
        rest = f" `ort-roundtrip audit` lists all {len(wrong)} problems." if wrong[1:] else ""
        raise InputError(f"{path} is damaged: {wrong[0]}.{rest}")
    firsts: dict[str, Problem] = {}
    for problem in problems:
        firsts.setdefault(problem.kind, problem)
    return model, list(firsts.values())


def examine(path: Path) -> tuple[onnx.ModelProto, list[Problem]]:
    """Return the model and its problems. Its data files lie beside `path`, even beside a link."""
    model = read_model(path)
    if not model.opset_import and model.ir_version >= 3:
        raise InputError(f"{path} names no opset, so it may be cut short. Get it again.")
    if not all(isinstance(text, str) for text in _texts(model)):
        raise InputError(f"{path} is damaged: a name in it is not UTF-8. Get it again.")
    if _nesting(model) > MOST_NESTING:
        raise InputError(f"{path} {TOO_DEEP}")
    try:
        problems = audit(model, path.parent)
        is_readable = all(problem.is_warning for problem in problems)
        for held in held_tensors(model):
            problems += _tensor_problems(held, path.parent)
        if is_readable:
            problems += _wrong_checksums(model, path.parent)
        problems += refusals(model, path)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from None
    return model, sorted(problems, key=lambda problem: problem.is_warning)


def _texts(model: onnx.ModelProto) -> Iterator[object]:
    """Yield the model's names. protobuf gives bytes for one that is not UTF-8."""
    for body in bodies(model):
        values = list(body.value_info)
        if isinstance(body, onnx.GraphProto):
            values += [*body.input, *body.output]
        for value in values:
            yield value.name
            yield from (dim.dim_param for dim in value.type.tensor_type.shape.dim)
        for node in body.node:
            yield from (node.op_type, node.domain, *node.output)
    for held in held_tensors(model):
        yield held.name
        yield from (
            text for entry in held.tensor.external_data for text in (entry.key, entry.value)
        )


def _nesting(model: onnx.ModelProto) -> float:
    """Return how deep subgraphs and calls go, which is infinite if a function calls itself."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    # Holding each body keeps its id its own.
    every: list[Body] = [model.graph, *functions.values()]
    inner: dict[int, list[int]] = {}
    for body in every:
        inner[id(body)] = []
        for node in body.node:
            graphs = [g for a in node.attribute for g in ([a.g] if a.HasField("g") else a.graphs)]
            every += graphs
            called = functions.get((node.domain, node.op_type, node.overload))
            inner[id(body)] += map(id, [*graphs, called] if called else graphs)
    depths: dict[int, int] = {}
    try:
        for key in TopologicalSorter(inner).static_order():
            depths[key] = max((depths[each] + 1 for each in inner[key]), default=0)
    except CycleError:
        return float("inf")
    return max(depths.values())


def _tensor_problems(held: Held, folder: Path) -> Iterator[Problem]:
    name, tensor = held.name, held.tensor
    if any(size < 0 for size in tensor.dims):
        yield Problem("length", f"{name!r} has the impossible shape {list(tensor.dims)}", name)
    elif is_external(tensor) and tensor.data_type == TensorProto.STRING:
        yield Problem("strings", f"{name!r} holds strings, which cannot be external", name)
    elif is_external(tensor):
        keys = keys_of(tensor).keys()
        for key in keys - _KEYS_OF_SPAN:
            # Without the key that was meant, other bytes would be read.
            for meant in get_close_matches(key.lower(), _KEYS_OF_SPAN - keys, n=1):
                yield Problem("misspelt", f"{name!r} has the key {key!r}, not {meant!r}", name)
        if (offset := span_of(tensor).offset) % element_size(tensor):
            where = f"offset {offset}, no multiple of its {element_size(tensor)}-byte elements"
            yield Problem("unaligned", f"{name!r} starts at unaligned {where}", name)
    elif tensor.data_type != TensorProto.STRING:
        length, size = sum(map(len, chunks(tensor, folder))), byte_size(tensor)
        if length != size:
            yield Problem("length", f"{name!r} has length {length}; its shape needs {size}", name)


def _wrong_checksums(model: onnx.ModelProto, folder: Path) -> Iterator[Problem]:
    """Find checksums of neither the file, as ONNX has it, nor the tensor, as some writers do."""
    digest = cache(lambda location: sha1(read_file(folder / location)))
    for name, tensor, *_ in held_tensors(model):
        stated = keys_of(tensor).get("checksum", "").lower()
        if stated and is_external(tensor):
            location = span_of(tensor).location
            if stated != digest(location) and stated != sha1(chunks(tensor, folder)):
                cause = f"the SHA-1 of neither {location!r} nor its own bytes"
                yield Problem("checksum", f"{name!r} has a checksum that is {cause}", name)


def refusals(model: onnx.ModelProto, path: Path) -> Iterator[Problem]:
    """Find the layouts that ORT refuses to load, though no tensor's bytes are in doubt."""
    if path.suffix.lower() == ".ort":
        cause = "is an ONNX file, but ORT takes it for the .ort format by its name"
        yield Problem("ending", f"{path.name!r} {cause}; end the name in .onnx")
    if not (external := [held for held in held_tensors(model) if is_external(held.tensor)]):
        return
    shapes = read_on_loading(model)
    for name, tensor, place, _ in external:
        yield from (Problem("key", f"{name!r} {flaw}", name) for flaw in _key_flaws(tensor))
        if name in shapes and place in ("initializer", "attribute"):
            cause = "is external, but ORT needs it inline to infer shapes"
            yield Problem("shape-input", f"{name!r} {cause}; {_REWRITE}", name)
    yield from _links_out(model, path)


def _key_flaws(tensor: TensorProto) -> Iterator[str]:
    for entry in tensor.external_data:
        if entry.key.startswith("prepacked"):
            continue
        if entry.key not in _VALUES:
            remedy = _REWRITE if entry.key == "basepath" else "remove the key"
            yield f"has the unknown external-data key {entry.key!r}, which ORT refuses; {remedy}"
        elif not re.fullmatch(_VALUES[entry.key], entry.value, re.DOTALL):
            yield f"has the {entry.key} {entry.value!r}, which ORT refuses; {_REWRITE}"
    if sum(entry.key == "location" for entry in tensor.external_data) > 1:
        yield f"has more than one location, which ORT 1.32 refuses; {_REWRITE}"


def _links_out(model: onnx.ModelProto, path: Path) -> Iterator[Problem]:
    """Find data links that leave the model's folder and, if the model is a link, its real one."""
    allowed = (path.parent.resolve(), path.resolve().parent)
    for location in data_files(model):
        file = path.parent / location
        if not leaves_folder(location) and os.path.isfile(file):  # noqa: PTH113
            real = file.resolve()
            if not any(map(real.is_relative_to, allowed)):
                cause = f"is reached by a link that leaves the model's folder, for {str(real)!r}"
                remedy = "ORT refuses that from 1.24, so copy the file in"
                yield Problem("link", f"{location!r} {cause}; {remedy}")
