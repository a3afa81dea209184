"""Find the element type and the shape of each value, as far as inference can tell."""

from contextlib import suppress
from typing import NamedTuple

import onnx
import onnx.inliner
from onnx import helper

from ort_roundtrip.storage.tensors import clear_data, is_external
from ort_roundtrip.storage.walk import bodies, held_tensors

_LARGEST_KEPT = 2048


class ValueType(NamedTuple):
    dtype: str
    # A dimension is its size, its name, or "" if it has neither.
    shape: tuple[int | str, ...] | None

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def may_be_several(self) -> bool:
        return any(size != 1 for size in self.shape or ())


def dtype_name(code: int) -> str:
    """Return the name that numpy or ml_dtypes has for an ONNX element type."""
    if code == onnx.TensorProto.STRING:
        return "string"
    is_known = code in helper.get_all_tensor_dtypes()
    return helper.tensor_dtype_to_np_dtype(code).name if is_known else "unknown"


def without_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a light copy, with local functions inlined, as inference types nothing inside one."""
    light = onnx.ModelProto()
    light.CopyFrom(model)
    for held in held_tensors(light):
        if not is_external(held.tensor) and held.tensor.ByteSize() > _LARGEST_KEPT:
            clear_data(held.tensor)
    with suppress(RuntimeError, onnx.checker.ValidationError):
        return onnx.inliner.inline_local_functions(light) if light.functions else light
    return light


def value_types(light: onnx.ModelProto) -> dict[str, ValueType]:
    """Return each value's type by name. A name that two graphs share has the type of either."""
    found = {
        held.name: ValueType(dtype_name(held.tensor.data_type), tuple(held.tensor.dims))
        for held in held_tensors(light)
        if held.place == "initializer"
    }
    # If it fails, what the model declares is still of use.
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        light = onnx.shape_inference.infer_shapes(light)
    for graph in (body for body in bodies(light) if isinstance(body, onnx.GraphProto)):
        for value in (*graph.input, *graph.value_info, *graph.output):
            if (tensor := value.type.tensor_type).elem_type:
                sizes = (
                    d.dim_value if d.HasField("dim_value") else d.dim_param
                    for d in tensor.shape.dim
                )
                shape = tuple(sizes) if tensor.HasField("shape") else None
                found[value.name] = ValueType(dtype_name(tensor.elem_type), shape)
    return found
