"""Layouts that ORT refuses to load, though there is no doubt about any tensor's bytes."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import onnx
from onnx import TensorProto

from ort_roundtrip.storage.audit import Problem, leaves_folder
from ort_roundtrip.storage.shape_inputs import read_on_loading
from ort_roundtrip.storage.tensors import data_files, is_external
from ort_roundtrip.storage.walk import held_tensors

_NUMBER = "[0-9]+"
# The keys that ORT knows, and the values that it takes for each.
_VALUES = {"location": r".*(?<!/)(?<!/\.)", "offset": _NUMBER, "length": _NUMBER, "checksum": ".+"}
_REWRITE = "`ort-roundtrip rewrite` mends that"


def refusals(model: onnx.ModelProto, path: Path) -> Iterator[Problem]:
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
    """In a download cache the model is a link too, and ORT allows the folder that it leads to."""
    allowed = (path.parent.resolve(), path.resolve().parent)
    for location in data_files(model):
        file = path.parent / location
        if not leaves_folder(location) and os.path.isfile(file):  # noqa: PTH113
            real = file.resolve()
            if not any(map(real.is_relative_to, allowed)):
                cause = f"is reached by a link that leaves the model's folder, for {str(real)!r}"
                remedy = "ORT refuses that from 1.24, so copy the file in"
                yield Problem("link", f"{location!r} {cause}; {remedy}")
