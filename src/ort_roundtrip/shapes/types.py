"""The element type and the rank of each value, as far as inference can tell."""

from typing import NamedTuple

import onnx
from onnx import helper

from ort_roundtrip.storage.tensors import clear_data, is_external
from ort_roundtrip.storage.walk import bodies, held_tensors

_LARGEST_KEPT = 1024


class ValueType(NamedTuple):
    dtype: str
    rank: int | None


def dtype_name(code: int) -> str:
    """As numpy or ml_dtypes has it."""
    if code == onnx.TensorProto.STRING:
        return "string"
    is_known = code in helper.get_all_tensor_dtypes()
    return helper.tensor_dtype_to_np_dtype(code).name if is_known else "unknown"


def value_types(model: onnx.ModelProto) -> dict[str, ValueType]:
    """By name, in any graph. A name that two graphs share has the type of either."""
    light = onnx.ModelProto()
    light.CopyFrom(model)
    found = {}
    for held in held_tensors(light):
        if held.place == "initializer":
            found[held.name] = ValueType(dtype_name(held.tensor.data_type), len(held.tensor.dims))
        if not is_external(held.tensor) and held.tensor.ByteSize() > _LARGEST_KEPT:
            clear_data(held.tensor)
    try:
        light = onnx.shape_inference.infer_shapes(light)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        # What the model declares is still of use.
        light = model
    for graph in (body for body in bodies(light) if isinstance(body, onnx.GraphProto)):
        for value in (*graph.input, *graph.value_info, *graph.output):
            if (tensor := value.type.tensor_type).elem_type:
                rank = len(tensor.shape.dim) if tensor.HasField("shape") else None
                found[value.name] = ValueType(dtype_name(tensor.elem_type), rank)
    return found
