"""Represent sequences, maps and bfloat16 inputs as arrays of numpy's own types.

A feed holds a sequence `x` as `x[0]`, `x[1]` and so on, a map `m` as `m[keys]` and `m[values]`, and
bfloat16 as float32. The worker puts them together again.
"""

from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import TensorProto, helper

from ort_roundtrip.values.arrays import PART, Array

_ITEMS = 3


def fed_as(code: int) -> np.dtype[Any] | None:
    if code == TensorProto.BFLOAT16:
        return np.dtype(np.float32)
    is_known = code in helper.get_all_tensor_dtypes()
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(code)) if is_known else None
    return dtype if dtype is not None and dtype.isbuiltin == 1 else None


def rounded_to(code: int, array: Array) -> Array:
    is_narrower = code == TensorProto.BFLOAT16
    return array.astype(ml_dtypes.bfloat16).astype(np.float32) if is_narrower else array


def parts_of(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from parts_of(f"{name}[{index}]", item)
    elif isinstance(value, dict):
        keys = [key.decode() if isinstance(key, bytes) else key for key in value]
        yield f"{name}[keys]", np.array(keys)
        yield f"{name}[values]", np.array(list(value.values()))
    else:
        yield name, np.asarray(value)


def element_type(name: str, value: onnx.ValueInfoProto) -> int:
    """Return the element type of an input or of its part `name`, or 0 if that is no tensor."""
    kind = (
        value.type.optional_type.elem_type if value.type.HasField("optional_type") else value.type
    )
    for step in PART.findall(name.removeprefix(value.name)):
        if step == "keys":
            return int(kind.map_type.key_type)
        kind = kind.map_type.value_type if step == "values" else kind.sequence_type.elem_type
    return int(kind.tensor_type.elem_type)


def derived_parts(
    value: onnx.ValueInfoProto, vocabulary: list[Any]
) -> tuple[list[onnx.ValueInfoProto], dict[str, Array]]:
    """Return the tensors that are still to be derived for an input, and the keys of its maps."""
    name, kind = value.name, value.type
    if kind.HasField("sequence_type"):
        items = [
            helper.make_value_info(f"{name}[{n}]", kind.sequence_type.elem_type)
            for n in range(_ITEMS)
        ]
        for item in items:
            if item.type.HasField("tensor_type") and not item.type.tensor_type.HasField("shape"):
                item.type.tensor_type.shape.dim.add()
        each = [derived_parts(item, vocabulary) for item in items]
        return [v for vs, _ in each for v in vs], {n: a for _, ks in each for n, a in ks.items()}
    if kind.HasField("map_type"):
        is_text = kind.map_type.key_type == TensorProto.STRING
        keys = vocabulary or [f"word{n}" if is_text else n for n in range(_ITEMS)]
        code = kind.map_type.value_type.tensor_type.elem_type
        values = helper.make_tensor_value_info(f"{name}[values]", code, [len(keys)])
        return [values], {f"{name}[keys]": np.array(keys, object if is_text else np.int64)}
    return [value], {}
