"""Replace the user's values and options in a reproducer, and describe those that must stay."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from ort_roundtrip.storage.walk import bodies, held_tensors
from ort_roundtrip.triage.reduce.reproducer import Fails, Reproducer, first_failing
from ort_roundtrip.triage.reduce.sizes import MOST_SETTINGS
from ort_roundtrip.values.arrays import Array
from ort_roundtrip.values.case import Case

# Numbers that are anyone's.
_PLAIN = (1, 2, 0.5, 0, -1, 3, 0.125, -0.5, 1e-5, 128, 8)
_SPANS = ((-4, 4), (0, 4), (-100, 100), (0, 255), (120, 136), (0, 1))
_SCALES = (1, 100, 0.01)
# An operator's integer attribute up to this is taken for an axis, a stride or the like.
_LARGEST_SETTING = 256
_MOST_SHOWN = 8
# Not 0 or 42, from which the user may have drawn the very values that are to be replaced.
_SEED = 7919
_DTYPES: dict[int, Any] = {
    **dict.fromkeys((AttributeProto.FLOAT, AttributeProto.FLOATS), np.float32),
    **dict.fromkeys((AttributeProto.INT, AttributeProto.INTS), np.int64),
    **dict.fromkeys((AttributeProto.STRING, AttributeProto.STRINGS), object),
}
_OPTIONS = {
    "config": "the config entry {}={}",
    "provider_options": "the provider option {}={}",
    "free_dimensions": "the override by {} {}:{}",
    "custom_ops": "the path of the library {}",
}


def with_plain_options(case: Case, fails: Callable[[Case], bool]) -> tuple[Case, list[str]]:
    """Return the case without the user's options and file names, and a description of the rest."""
    left = []
    for field, wording in _OPTIONS.items():
        for entry in getattr(case.options, field):
            rest: Any = tuple(each for each in getattr(case.options, field) if each != entry)
            if fails(fewer := replace(case, options=replace(case.options, **{field: rest}))):
                case = fewer
            else:
                left.append(wording.format(*entry if isinstance(entry, tuple) else [entry]))
    for at, field in [(at, f) for at, step in enumerate(case.steps) for f in step.open_axes]:
        steps, ours = list(case.steps), case.steps[at].axes()[field]
        if (name := getattr(steps[at], field)) not in ours:
            steps[at] = replace(steps[at], **{field: next(filter(None, ours))})
            if fails(renamed := replace(case, steps=tuple(steps))):
                case = renamed
            else:
                left.append(f"the file name {name!r}")
    return case, left


def with_generated_values(
    reproducer: Reproducer, public: Collection[str], fails: Fails
) -> tuple[Reproducer, list[str]]:
    """Return the reproducer with stand-ins for its values, and a description of the rest."""
    rng, left = np.random.default_rng(_SEED), []
    for at, (what, holder, can_change) in enumerate(list(_values(reproducer.model, public))):
        if not _is_plain(array := _array_of(holder)):
            stand_ins = _stand_ins(array, rng) if can_change else ()
            changed = (_with_value(reproducer, public, at, new) for new in stand_ins)
            found = first_failing(changed, fails)
            reproducer = found or reproducer
            left += [] if found else [_described(what, array)]
    for name, array in list(reproducer.feed.items()):
        feeds = (reproducer.feed | {name: new} for new in _stand_ins(array, rng))
        found = first_failing((Reproducer(reproducer.model, feed) for feed in feeds), fails)
        reproducer = found or reproducer
        left += [] if found or _is_plain(array) else [_described(f"the input {name}", array)]
    return reproducer, left


def _values(model: onnx.ModelProto, public: Collection[str]) -> Iterator[tuple[str, Any, bool]]:
    """Yield each tensor and attribute that may be the user's, and whether to try stand-ins."""
    for held in held_tensors(model):
        yield f"the weight {held.name}", held.tensor, True
    for function in model.functions:
        for each in filter(_holds_values, function.attribute_proto):
            yield f"the default {each.name} of {function.name}", each, True
    functions = {function.name for function in model.functions}
    for node in (node for body in bodies(model) for node in body.node):
        for each in filter(_holds_values, node.attribute):
            what, array = f"the attribute {each.name} of {node.op_type}", _array_of(each)
            if node.op_type in ("Constant", *functions):
                yield what, each, True
            elif not _is_of_the_operator(node, each.name, array, public):
                # Integers may be the links of a tree, and random ones would hang ORT.
                yield what, each, array.dtype != np.int64


def _is_of_the_operator(
    node: onnx.NodeProto, name: str, array: Array, public: Collection[str]
) -> bool:
    """Return whether an attribute is an axis, a mode or the like, and not something learnt."""
    if array.dtype == np.int64:
        is_table = node.domain == "ai.onnx.ml" or name.endswith("int64s")
        is_small = array.size <= MOST_SETTINGS and (np.abs(array) <= _LARGEST_SETTING).all()
        return bool(is_small) and not is_table
    modes = set(public) if name.startswith("activation") else set()
    with suppress(onnx.defs.SchemaError, KeyError):
        about = onnx.defs.get_schema(node.op_type, domain=node.domain).attributes[name].description
        modes.update(re.findall(r"[\w-]+", about))
    return array.dtype == object and modes.issuperset(array.flat)


def _holds_values(attribute: AttributeProto) -> bool:
    return attribute.type in _DTYPES and not attribute.ref_attr_name


def _array_of(holder: onnx.TensorProto | AttributeProto) -> Array:
    if isinstance(holder, onnx.TensorProto):
        return numpy_helper.to_array(holder)
    array = np.array(helper.get_attribute_value(holder), _DTYPES[holder.type])
    if array.dtype == object:
        array.flat[:] = [text.decode(errors="backslashreplace") for text in array.flat]
    return array


def _with_value(given: Reproducer, public: Collection[str], at: int, array: Array) -> Reproducer:
    changed = given.copy()
    _, holder, _ = list(_values(changed.model, public))[at]
    if isinstance(holder, onnx.TensorProto):
        holder.CopyFrom(numpy_helper.from_array(array, holder.name))
    else:
        holder.CopyFrom(helper.make_attribute(holder.name, array.tolist()))
    return changed


def _is_plain(array: Array) -> bool:
    if array.dtype.kind in "OU":
        return not any(array.flat)
    return any((array == np.array(plain).astype(array.dtype)).all() for plain in _PLAIN)


def _stand_ins(like: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Yield arrays that have only their type and their shape from `like`."""
    shape, dtype = like.shape, like.dtype
    if dtype.kind in "OU":
        words = np.char.add("word", np.arange(like.size).astype(str))
        yield words.astype(object).reshape(shape)
        return
    drawn: list[Array] = []
    if like.size > 1 and "float" in dtype.name:
        normal = [rng.standard_normal(shape) * scale for scale in _SCALES]
        drawn = [*normal, *map(np.abs, normal), -np.abs(normal[0])]
    elif like.size > 1:
        spans = (span for span in _SPANS if span[0] >= 0 or dtype.kind != "u")
        drawn = [rng.integers(low, high + 1, shape) for low, high in spans]
        drawn.append(np.arange(like.size).reshape(shape))
    # A few integers may be a shape, and a large one could take all the machine's memory.
    may_be_a_shape = dtype == np.int64 and 1 < like.size <= MOST_SETTINGS
    for array in (*drawn, *(np.full(shape, plain) for plain in _PLAIN)):
        if not may_be_a_shape or array.max() < MOST_SETTINGS:
            yield array.astype(dtype)


def _described(what: str, array: Array) -> str:
    if array.size > _MOST_SHOWN:
        return f"{what}, {array.size:,} values that begin {array.ravel()[:_MOST_SHOWN].tolist()}"
    return f"{what} = {array.tolist()!r}"
