"""Take out of a specimen what is its user's: the values, and the names."""

from collections.abc import Iterator
from itertools import count

import numpy as np
import onnx
from onnx import numpy_helper

from ort_roundtrip.graphs.dtypes import Array
from ort_roundtrip.inputs.containers import is_part
from ort_roundtrip.storage.walk import bodies, held_tensors
from ort_roundtrip.triage.reduce.sizes import MOST_SETTINGS, is_setting
from ort_roundtrip.triage.reduce.specimen import Fails, Specimen, first_failing

# Numbers that are anyone's.
_PLAIN = (1, 2, 0.5, 0, -1, 3, 0.125, -0.5, 1e-5, 128, 8)
_SPANS = ((-4, 4), (0, 4), (-100, 100), (0, 255), (120, 136), (0, 1))
_SCALES = (1, 100, 0.01)


def with_plain_names(specimen: Specimen) -> Specimen:
    model, numbers = specimen.copy().model, count()
    names = {"": ""}

    def plain(name: str, stem: str = "v") -> str:
        return names[name] if name in names else names.setdefault(name, f"{stem}{next(numbers)}")

    for body in bodies(model):
        del body.value_info[:]
        for message in (body, *body.node):
            message.ClearField("doc_string")
            message.ClearField("metadata_props")
        if isinstance(body, onnx.GraphProto):
            body.name = "graph"
            sparse = (each.values for each in body.sparse_initializer)
            for stem, values in (
                ("x", body.input),
                ("w", [*body.initializer, *sparse]),
                ("y", body.output),
            ):
                for value in values:
                    value.name = plain(value.name, stem)
                    value.ClearField("doc_string")
                    value.ClearField("metadata_props")
            for value in (*body.input, *body.output):
                value.type.ClearField("denotation")
            for dim in (
                d for v in (*body.input, *body.output) for d in v.type.tensor_type.shape.dim
            ):
                dim.ClearField("denotation")
                if dim.dim_param:
                    dim.dim_param = plain(f"\0{dim.dim_param}", "n")
        else:
            body.input[:], body.output[:] = [*map(plain, body.input)], [*map(plain, body.output)]
        for node in body.node:
            node.input[:], node.output[:] = [*map(plain, node.input)], [*map(plain, node.output)]
            node.name = node.name and plain(f"\1{node.name}", "node")
    for held in held_tensors(model):
        if held.place not in ("initializer", "sparse-values"):
            held.tensor.ClearField("name")
    inputs = [value.name for value in specimen.model.graph.input]

    def fed(name: str) -> str:
        whole = name if name in inputs else next(each for each in inputs if is_part(name, each))
        return plain(whole) + name.removeprefix(whole)

    return Specimen(model, {fed(name): array for name, array in specimen.feed.items()})


def with_generated_values(specimen: Specimen, fails: Fails) -> tuple[Specimen, list[str]]:
    """With a description of each value that the fault needs as it is."""
    rng, left = np.random.default_rng(0), []
    for at, held in enumerate(list(held_tensors(specimen.model))):
        array = numpy_helper.to_array(held.tensor)
        if not is_setting(held.tensor) and not _is_plain(array):
            swapped = (_with_weight(specimen, at, new) for new in _stand_ins(array, rng))
            found = first_failing(swapped, fails)
            specimen = found or specimen
            left += [] if found else [_described("weight", held.name, array)]
    for name, array in list(specimen.feed.items()):
        fed = (Specimen(specimen.model, specimen.feed | {name: a}) for a in _stand_ins(array, rng))
        found = first_failing(fed, fails)
        specimen = found or specimen
        left += [] if found or _is_plain(array) else [_described("input", name, array)]
    return specimen, [*left, *_long_attributes(specimen.model)]


def _is_plain(array: Array) -> bool:
    if array.dtype.kind in "OU":
        return not array.size
    numbers = array.astype(np.float32)
    return any((numbers == np.float32(plain)).all() for plain in _PLAIN)


def _stand_ins(like: Array, rng: np.random.Generator) -> Iterator[Array]:
    """They owe nothing to `like` but its type and shape."""
    shape, dtype = like.shape, like.dtype
    if dtype.kind in "OU":
        words = np.char.add("word", np.arange(like.size).astype(str))
        yield words.astype(object).reshape(shape)
        return
    drawn = []
    if like.size > 1 and "float" in dtype.name:
        normal = [rng.standard_normal(shape) * scale for scale in _SCALES]
        drawn = [*normal, *map(np.abs, normal), -np.abs(normal[0])]
    elif like.size > 1:
        spans = (span for span in _SPANS if span[0] >= 0 or dtype.kind != "u")
        drawn = [rng.integers(low, high + 1, shape) for low, high in spans]
    for array in (*drawn, *(np.full(shape, plain) for plain in _PLAIN)):
        yield array.astype(dtype)


def _with_weight(specimen: Specimen, at: int, array: Array) -> Specimen:
    changed = specimen.copy()
    tensor = list(held_tensors(changed.model))[at].tensor
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    return changed


def _described(kind: str, name: str, array: Array) -> str:
    content = f"= {array.ravel()[0]}" if array.size == 1 else f"{array.dtype}{list(array.shape)}"
    return f"the {kind} {name} {content}"


def _long_attributes(model: onnx.ModelProto) -> Iterator[str]:
    """Trees and encoders keep what they learnt in these."""
    yield from (f"the function {function.name}" for function in model.functions)
    for node in (node for body in bodies(model) for node in body.node):
        for each in node.attribute:
            is_learnt = node.domain == "ai.onnx.ml" or node.op_type == "Constant"
            has_list = each.floats or each.ints or each.strings or (each.s and not node.domain)
            if (is_learnt and has_list) or len(each.strings) + len(each.floats) > MOST_SETTINGS:
                yield f"the attribute {each.name} of {node.op_type}"
